// usage: publish <assembly> <folder>
// Makes FOLDER/whole, a self-contained app, and FOLDER/single, a single file. `dotnet publish` would
// download the runtime, so this gives the installed one to the library that it uses.
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

var (assembly, whole, single) = (args[0], $"{args[1]}/whole", $"{args[1]}/single");
var name = Path.GetFileNameWithoutExtension(assembly);
var runtime = Path.GetDirectoryName(typeof(object).Assembly.Location);
var (root, version) = ($"{runtime}/../../..", Path.GetFileName(runtime));
var hosts = $"{root}/packs/Microsoft.NETCore.App.Host.linux-x64/{version}/runtimes/linux-x64/native";

Directory.CreateDirectory(whole);
var files = Directory.GetFiles(runtime).Where(file => file.EndsWith(".dll") || file.EndsWith(".so"));
foreach (var file in files.Append(assembly).Append($"{root}/host/fxr/{version}/libhostfxr.so"))
    File.Copy(file, $"{whole}/{Path.GetFileName(file)}");
File.WriteAllText(
    $"{whole}/{name}.runtimeconfig.json",
    $$"""{"runtimeOptions": {"includedFrameworks": [{"name": "Microsoft.NETCore.App", "version": "{{version}}"}] } }""");

HostWriter.CreateAppHost($"{hosts}/singlefilehost", $"{whole}/{name}", $"{name}.dll");
var parts = Directory.GetFiles(whole).Where(file => !file.EndsWith(".so"));
new Bundler(name, single, BundleOptions.None, targetFrameworkVersion: Environment.Version)
    .GenerateBundle(parts.Select(file => new FileSpec(file, Path.GetFileName(file))).ToList());

HostWriter.CreateAppHost($"{hosts}/apphost", $"{whole}/{name}", $"{name}.dll");
