//! Python, Ruby, PHP and Perl, started with no flags for us.

mod perl;
mod php;
mod python;
mod ruby;

use crate::support::{Daemon, Folded, Lab, Running, eventually, sleep};

/// One build of an interpreter.
struct Build {
    /// With its flags.
    program: String,
    /// The folder of its workloads, and the ending of their names.
    folder: &'static str,
    ending: &'static str,
    /// What stands before the name of a plain function.
    prefix: &'static str,
}

impl Build {
    fn command(&self, workload: &str, arguments: &str) -> String {
        let Self { program, folder, ending, .. } = self;
        println!("{program} {workload} {arguments}");
        format!("{program} $SOURCE/workloads/{folder}/{workload}.{ending} {arguments}")
    }

    /// The frames of plain functions that call each other directly.
    fn calls(&self, functions: &str) -> String {
        Vec::from_iter(functions.split(' ').map(|it| format!("{}{it}", self.prefix))).join(";")
    }

    fn check_split(&self) {
        let lab = lab!(parallel);
        let profile = without_stripped_frames(&lab.record_at(2999, &self.command("split", "8 40")));
        profile.assert_whole_and_named(0.97);
        let serve = format!(
            "*;_start;*;{};{}",
            self.calls(&["descend"; 41].join(" ")),
            self.calls("serve")
        );
        let path = |names| format!("{serve};{};*", self.calls(names));
        profile
            .with(&format!("*;{};*", self.calls("serve")))
            .assert_split(&path("heavy spin"), &path("light spin"));
    }

    fn check_depth_and_short_life(&self) {
        let lab = lab!();
        let descend = format!("{};", self.calls("descend"));
        let spinning = |arguments| {
            lab.record(&self.command("split", arguments))
                .with(&format!("*;{};*", self.calls("spin")))
        };
        spinning("1 512").assert_share(&format!("*;{}*", descend.repeat(513)), 0.99);
        let profile = lab.record(&self.command("split", "0.2"));
        let named = profile.share(&format!("*;{};*", self.calls("serve")));
        let nameless = profile.share("*;[unknown];*");
        println!("named: {named:.3}, and not: {nameless:.3}");
        assert!(named > 2.0 * nameless && named > 0.2, "{profile}");
    }

    fn check_churn(&self) {
        let lab = lab!(parallel);
        lab.run(&format!(
            "profiler record --frequency 997 --lines -o a.folded -- {}",
            self.command("churn", "5")
        ));
        let profile = lab.folded("a.folded");
        let [even, odd] = ["even", "odd"].map(|it| format!("*;{}*;*", self.calls(it)));
        profile.assert_none(&format!("{even}Od1*")).assert_none(&format!("{odd}Ev1*"));
        let named = profile.share(&format!("{even}Ev1*")) + profile.share(&format!("{odd}Od1*"));
        println!("named: {named:.3}");
        assert!(named > 0.1, "{profile}");
    }
}

/// The patterns are of frames with their lines.
#[track_caller]
fn assert_stacks_are_seen(daemon: &Daemon<'_>, stacks: &[&str]) {
    eventually("there are enough samples", || daemon.export("").total() > 1500.0);
    let profile = daemon.export("--lines");
    for stack in stacks {
        profile.assert_share(stack, 0.02);
    }
    // Those from before the sampler had its program are marked so.
    daemon.export("").only(|it| !it.contains("[unknown]")).assert_whole(0.97);
}

/// Distributions strip their interpreters, which leaves some native frames with only an offset.
fn without_stripped_frames(profile: &Folded) -> Folded {
    profile.map_frames(|frame| (!frame.contains("+0x")).then(|| frame.into()))
}

/// In a container with no privileges, that has the host's `/usr` and the workloads of `folder`.
fn in_container<'a>(lab: &'a Lab, folder: &str, command: &[&str]) -> crate::support::Container<'a> {
    lab.run(&format!(
        "mkdir -p app/rootfs; cd app/rootfs; ln -s usr/bin usr/lib usr/lib64 .; cp $SOURCE/workloads/{folder}/* ."
    ));
    let mut container = lab.container("app", &lab.unique("aa"), "docker/ID", &["/usr"], command);
    assert_eq!(container.runc.read_line(), "ready");
    container
}

fn start(lab: &Lab, command: &str) -> Running {
    let mut app = lab.spawn(command);
    assert_eq!(app.read_line(), "ready");
    sleep(0.2);
    app
}

/// The thread has been asleep since before the daemon started.
#[track_caller]
fn assert_sleeps_in(daemon: &Daemon<'_>, stack: &str) {
    sleep(1.0);
    let waits = daemon.export("--thread-time --last 1s");
    waits.assert_share(stack, 0.1);
}

/// Another profiler's frames read `NAME` and then `separator`.
fn names_before(theirs: &Folded, separator: &str) -> Folded {
    theirs.map_frames(|frame| Some(frame.split_once(separator)?.0.into()))
}
