//! .NET processes that were started with no settings for us.

mod apps;
mod events;
mod memory;
mod socket;

pub use self::events::store_faults;
use crate::support::{Lab, Running, tool};

/// A copy of .NET 10 that claims to be a release whose memory we do not know.
const UNKNOWN: &str = "99";

fn host(version: &str) -> String {
    let folder = match version {
        UNKNOWN => "unknown".into(),
        _ => tool(&format!("dotnet-{version}/lib/dotnet")),
    };
    format!("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {}/dotnet", folder.display())
}

fn install_unknown_release(lab: &Lab) {
    lab.run(
        "from=$TOOLS/dotnet-10/lib/dotnet; mkdir -p unknown/shared; cp -r $from/dotnet $from/host unknown
         cp -r $from/shared/Microsoft.NETCore.App unknown/shared",
    );
    lab.patch("unknown/shared/*/*/libcoreclr.so", "Version 10.", &format!("Version {UNKNOWN}."));
}

/// Builds one of the workloads into `app/rootfs/app`.
fn build(lab: &Lab, project: &str, version: &str) {
    lab.build_once(&format!("{project} on .NET {version}"), "app", || {
        lab.run(&format!(
            "cp -r $SOURCE/workloads/dotnet source; sed -i s/net10.0/net{version}.0/ source/Directory.Build.props
             export DOTNET_CLI_HOME=$PWD DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_GENERATE_ASPNET_CERTIFICATE=false
             {} build source/{project} -c Release -o app/rootfs/app --disable-build-servers",
            host(version)
        ));
    });
}

/// Compiles `Shop.Core.dll` against the runtime itself, so that old ones need no SDK.
fn build_shop(lab: &Lab, version: &str) {
    if version == UNKNOWN {
        install_unknown_release(lab);
        return build_shop(lab, "10");
    }
    compile(lab, "shop", "Shop.Core", version);
}

fn compile(lab: &Lab, project: &str, name: &str, version: &str) {
    let outputs = format!("{name}.dll {name}.runtimeconfig.json");
    lab.build_once(&format!("{project} on .NET {version}"), &outputs, || {
        lab.run(&format!(
            r#"runtime=$(echo $TOOLS/dotnet-{version}/lib/dotnet/shared/Microsoft.NETCore.App/*)
             references=$(for it in Private.CoreLib Private.Uri Runtime Runtime.Extensions Console Threading.Thread; do echo -r:$runtime/System.$it.dll; done)
             {} $TOOLS/dotnet-10/lib/dotnet/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize -debug:embedded -out:{name}.dll $references $SOURCE/workloads/dotnet/{project}/Program.cs
             echo '{{"runtimeOptions": {{"framework": {{"name": "Microsoft.NETCore.App", "version": "'${{runtime##*/}}'"}}}}}}' > {name}.runtimeconfig.json"#,
            host("10")
        ));
    });
}

fn start(lab: &Lab, settings: &str, version: &str, arguments: &str) -> Running {
    let mut app = lab.spawn(&format!("env TMPDIR=$PWD {settings} {} {arguments}", host(version)));
    assert!(app.read_line().starts_with("ready"));
    app
}

fn threads_of_traces(pid: u32) -> usize {
    let threads = procfs::process::Process::new(pid as i32).unwrap().tasks().unwrap();
    let named =
        threads.flatten().filter(|it| it.stat().is_ok_and(|stat| stat.comm == ".NET EventPipe"));
    // One listens on the socket.
    named.skip(1).count()
}

fn cpu_ticks(pid: u32) -> u64 {
    procfs::process::Process::new(pid as i32).unwrap().stat().unwrap().utime
}
