//! arm64, on Debian's kernels under emulation, with signed return addresses.

mod native;
mod runtimes;
mod stores;

use crate::support::{Folded, Lab, assert_near, part_of};

const COMPILER: &str = "aarch64-linux-gnu-gcc";

/// What a VM has printed.
struct Console(String);

/// Runs `script` in the VM's `/work`, which has the files of the lab's folder `work`. The VM has the
/// packages of each of `archives`.
fn boot(lab: &Lab, series: &str, archives: &[&str], script: &str) -> Console {
    lab.write("work/script", script);
    let archives = archives.iter().map(|name| format!(" $TOOLS/arm64/{name}.cpio"));
    lab.run(&format!(
        "cp $TOOLS/arm64/profiler work; install $SOURCE/workloads/vm-arm64.sh init
         find init work | cpio --quiet -o -H newc | cat $TOOLS/arm64/base.cpio{} - > initramfs",
        String::from_iter(archives)
    ));
    // QEMU's own way to sign is much faster to emulate than the architecture's.
    let console = lab.run(&format!(
        "timeout 900 qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off,sme=off -m 3072 -nic none \
         -nographic -no-reboot -initrd initramfs -kernel $TOOLS/arm64/vmlinuz-{series} \
         -append 'loglevel=1 oops=panic panic=-1' </dev/null"
    ));
    let console = Console(console.stdout.replace('\r', ""));
    assert!(console.0.contains("=== end\n"), "the guest died:\n{}", console.0);
    console.assert_says("processor", " paca");
    console
}

impl Console {
    fn part(&self, name: &str) -> &str {
        part_of(&self.0, name)
    }

    #[track_caller]
    fn assert_says(&self, name: &str, text: &str) {
        assert!(self.part(name).contains(text), "{}", self.part(name));
    }

    #[track_caller]
    fn profile(&self, name: &str) -> Folded {
        self.assert_says(&format!("{name} log"), "Wrote");
        let profile = Folded::parse(self.part(name), ' ');
        println!(
            "{name}: {} samples, {:.1}% whole and {:.1}% named",
            profile.total(),
            100.0 - 100.0 * profile.share("*[truncated];*"),
            100.0 - 100.0 * profile.unnamed().total() / profile.total()
        );
        profile
    }
}

/// Each of the patterns has its share of them all, within 3 points.
#[track_caller]
fn assert_shares(profile: &Folded, shares: &[(String, f64)]) {
    let total: f64 = shares.iter().map(|(pattern, _)| profile.with(pattern).total()).sum();
    assert!(total > 0.9 * profile.total() && total > 3000.0, "{total} of\n{profile}");
    for (pattern, share) in shares {
        let found = profile.with(pattern).total() / total;
        println!("{found:.3} for {share}");
        assert_near(found, *share, 0.03);
    }
}

#[track_caller]
fn compile(lab: &Lab, workload: &str, output: &str, flags: &str) {
    lab.run(&format!(
        "mkdir -p $(dirname work/{output}); {COMPILER} -O2 $SOURCE/workloads/{workload}.c -o work/{output} {flags}"
    ));
}
