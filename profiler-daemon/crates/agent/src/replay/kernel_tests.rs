//! Kernel frames, where modules and BPF programs come and go at one address.

use super::script::Script;

const CORE: u64 = 0xffff_ffff_8100_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const UNKNOWN: &str = "first;first_main;entry;[unknown](no_kernel_symbol)";

/// Makes `name` the only module, with one function of that name.
fn load_module(script: &mut Script, name: &'static str) {
    let host = script.path("..");
    script.edit(move || {
        let end = CORE + 0x100;
        let symbols =
            format!("{CORE:x} T entry\n{end:x} T _etext\n{MODULE:x} t {name}\t[{name}]\n");
        std::fs::write(host.join("proc/kallsyms"), symbols).unwrap();
        std::fs::remove_dir_all(host.join("module")).ok();
        std::fs::create_dir_all(host.join("module").join(name)).unwrap();
    });
}

#[test]
fn a_module_that_takes_another_s_place_names_only_later_samples() {
    let mut script = Script::new();
    load_module(&mut script, "alpha");
    script.spawn(10, "first");
    script.at(100).sample_kernel(10, &[MODULE + 8, CORE + 8]);
    script.at(7100).sample_kernel(10, &[MODULE + 8, CORE + 8]);
    load_module(script.at(7200), "beta");
    script.at(7300).sample_kernel(10, &[MODULE + 8, CORE + 8]);
    script.at(8300).sample_kernel(10, &[MODULE + 8, CORE + 8]);
    // A module that came and went unseen must not pass for the end of its neighbour.
    script.at(9300).sample_kernel(10, &[MODULE + 0x2000, CORE + 8]);
    let named = |name| format!("first;first_main;entry;{name}");
    assert_eq!(
        script.play().stacks(),
        [&named("alpha"), UNKNOWN, UNKNOWN, &named("beta"), UNKNOWN]
    );
}
