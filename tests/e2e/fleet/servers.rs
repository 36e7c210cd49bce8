//! ClickHouse on loopback: Debian's server, the current engine, and a proxy that misbehaves.

use crate::support::{Lab, Running, eventually, free_port};

pub const PASSWORD: &str = "correct horse";

pub struct Server<'a> {
    lab: &'a Lab,
    name: String,
    pub http: u16,
    pub native: u16,
    process: Option<Running>,
}

impl<'a> Server<'a> {
    /// It is not started yet.
    pub fn new(lab: &'a Lab, name: &str) -> Self {
        let server =
            Self { lab, name: name.into(), http: free_port(), native: free_port(), process: None };
        server.configure("");
        server
    }

    pub fn started(lab: &'a Lab) -> Self {
        let mut server = Self::new(lab, "clickhouse");
        server.start();
        server
    }

    pub fn configure(&self, more: &str) {
        let Self { lab, name, http, native, .. } = self;
        lab.write(&format!("{name}/config.xml"), "");
        lab.run(&format!("python3 $SOURCE/tools/clickhouse_config.py {name} {http} {native} '{PASSWORD}' '{more}'"));
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.http)
    }

    pub fn start(&mut self) {
        let name = &self.name;
        let mut process = self
            .lab
            .spawn(&format!("clickhouse-server --config-file={name}/config.xml >>{name}/log 2>&1"));
        eventually("ClickHouse answers", || {
            assert!(
                process.0.try_wait().unwrap().is_none(),
                "{}",
                self.lab.read(&format!("{name}/log"))
            );
            self.lab.try_run(&format!("curl -sf --noproxy '*' {}", self.url())).code == Some(0)
        });
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        sql(self.lab, &self.url(), statement)
    }
}

#[track_caller]
pub fn sql(lab: &Lab, url: &str, statement: &str) -> String {
    lab.write("statement", statement);
    let command = format!("curl -s --noproxy '*' --fail-with-body --data-binary @statement {url}");
    lab.run(&command).stdout.trim().into()
}

/// A script in `tests/tools` that prints its port. Gives its URL too.
pub fn python_server(lab: &Lab, script_and_arguments: &str) -> (Running, String) {
    let mut server = lab
        .spawn(&format!("$TOOLS/python-tools/bin/python -Bu $SOURCE/tools/{script_and_arguments}"));
    let port: u16 = server.read_line().parse().unwrap();
    (server, format!("http://127.0.0.1:{port}"))
}
