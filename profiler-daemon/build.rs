use std::{env, error::Error, fs, path::Path};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../proto");
    let descriptors = protox::compile(["profiler/v1/profiler.proto"], ["../proto"])?;
    fs::write(
        Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    // The web page speaks the same messages, as JSON.
    let json = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]";
    let builder = tonic_prost_build::configure().btree_map(".").message_attribute(".", json);
    Ok(builder.compile_fds(descriptors)?)
}
