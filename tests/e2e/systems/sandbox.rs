use crate::support::{Lab, Outcome, Running, eventually};

const SCRIPT: &str = "$SOURCE/tools/sandbox.sh";

/// A machine of its own, with the programs of a layer that `cargo xtask test` has unpacked. A profiler
/// inside it sees no process of the host.
pub struct Sandbox<'a> {
    lab: &'a Lab,
    init: Option<Running>,
}

impl<'a> Sandbox<'a> {
    pub fn start(lab: &'a Lab, layer: &str) -> Self {
        let mut init = lab.spawn(&format!("{SCRIPT} start $TOOLS/{layer}"));
        let line = init.read_line();
        let sandbox = Self { lab, init: Some(init) };
        assert_eq!(line, "ready");
        sandbox
    }

    pub fn try_run(&self, line: &str) -> Outcome {
        self.lab.try_run(&format!("{SCRIPT} enter {}", shlex::try_quote(line).unwrap()))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.try_run(line).ok()
    }

    /// It runs until the sandbox ends, with its output in `log`.
    pub fn background(&self, command: &str, log: &str) {
        self.run(&format!("{command} >{log} 2>&1 </dev/null &"));
    }

    #[track_caller]
    pub fn wait_until(&self, line: &str) {
        eventually(line, || self.try_run(line).code == Some(0));
    }

    pub fn start_docker(&self, options: &str) {
        let no_network = "--iptables=false --ip-forward=false --ip-masq=false --bridge=none";
        // containerd would make its folder for plugins there.
        self.run("mount -t tmpfs tmpfs /opt");
        self.background(&format!("dockerd {no_network} {options}"), "dockerd.log");
        self.wait_until("docker info");
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        self.init = None;
        eventually("the sandbox has ended", || {
            self.lab.try_run(&format!("{SCRIPT} clean")).code == Some(0)
        });
    }
}
