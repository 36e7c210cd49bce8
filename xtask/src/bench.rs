#[derive(Clone, clap::ValueEnum)]
pub enum Benchmark {
    Cost,
}
pub fn run(_: &xshell::Shell, _: &[Benchmark]) -> anyhow::Result<()> {
    Ok(())
}
