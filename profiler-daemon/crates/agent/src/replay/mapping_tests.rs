//! Addresses that are used again. Nothing that is learnt later may name an earlier sample, unless
//! it is known to have held then.

use model::Reason;

use super::script::{BASE, PLUGIN, Script};

const ALPHA: &str = "first;first_main;alpha";
const BETA: &str = "first;first_main;beta";
const UNCERTAIN: &str = "first;[truncated];[unknown](mapping_uncertain)";

#[test]
fn plugins_that_take_turns_at_one_address_each_get_their_own_name() {
    let mut script = Script::new();
    script.at(1).spawn(10, "first");
    for turn in 1..=300 {
        let plugin = ["libalpha.so", "libbeta.so"][turn as usize % 2];
        script.at(5 * turn).map(10, PLUGIN, plugin).sample(10, &[PLUGIN]);
    }
    assert_eq!(script.play().stacks(), [BETA, ALPHA].repeat(150));
}

#[test]
fn samples_from_a_time_of_lost_records_are_named_only_by_what_cannot_have_changed() {
    let mut script = Script::new();
    script.at(100).spawn(10, "first").map(10, PLUGIN, "libalpha.so").sample(10, &[PLUGIN]);
    script.at(1100).sample(10, &[PLUGIN]).lose_records();
    // The same plugin is there before and after, which proves nothing.
    script.at(1500).map(10, PLUGIN, "libbeta.so").sample(10, &[PLUGIN]).sample(10, &[BASE]);
    script.at(2500).map(10, PLUGIN, "libalpha.so").sample(10, &[PLUGIN]);
    script.at(4000).resume();
    script.at(4100).sample(10, &[PLUGIN]);
    let profile = script.play();
    assert_eq!(
        profile.stacks(),
        [ALPHA, ALPHA, UNCERTAIN, "first;first_main;base", UNCERTAIN, ALPHA]
    );
    assert_eq!(profile.counts.get(Reason::SidebandLost), 1);
}

#[test]
fn a_plugin_whose_record_was_lost_names_the_samples_after_the_loss() {
    let mut script = Script::new();
    script.at(100).spawn(10, "first").map(10, PLUGIN, "libalpha.so").sample(10, &[PLUGIN]);
    script.at(1100).sample(10, &[PLUGIN]).lose_records();
    script.at(1500).map(10, PLUGIN, "libbeta.so").at(3000).resume();
    script.at(3100).sample(10, &[PLUGIN]);
    assert_eq!(script.play().stacks(), [ALPHA, ALPHA, BETA]);
}

#[test]
fn a_plugin_that_came_and_went_without_a_record_is_not_blamed_on_the_end_of_its_process() {
    let mut script = Script::new();
    script.at(100).spawn(10, "first").sample(10, &[]);
    script.at(1100).sample(10, &[]).lose_records();
    script.at(1500).map(10, PLUGIN, "libalpha.so").sample(10, &[PLUGIN]).unmap(10, PLUGIN);
    script.at(3000).resume();
    assert_eq!(script.play().stacks(), ["first;first_main", "first;first_main", UNCERTAIN]);

    // This one was loaded before the daemon started.
    let mut script = Script::new();
    script.spawn(10, "first").map(10, PLUGIN, "libalpha.so");
    script.at(100).sample(10, &[PLUGIN]).unmap(10, PLUGIN);
    assert_eq!(script.play().stacks(), [UNCERTAIN]);
}

#[test]
fn the_first_read_of_proc_does_not_name_a_sample_from_before_a_swap() {
    // The swap comes before the drain, or between the drain and the read.
    for swapped_at in [200, 1200] {
        let mut script = Script::new();
        script.spawn(10, "first").map(10, PLUGIN, "libalpha.so");
        script.at(100).hang_workers().sample(10, &[PLUGIN]);
        script.at(swapped_at).map(10, PLUGIN, "libbeta.so").sample(10, &[PLUGIN]);
        script.at(1300).release_workers();
        assert_eq!(script.play().stacks(), [UNCERTAIN, BETA]);
    }
}

#[test]
fn a_parent_that_swapped_a_plugin_after_the_fork_does_not_name_its_dead_child_s() {
    let mut script = Script::new();
    script.spawn(10, "first").map(10, PLUGIN, "libalpha.so");
    script.at(100).fork(10, 11).at(200).map(10, PLUGIN, "libbeta.so");
    script.at(300).sample(11, &[PLUGIN]).sample(11, &[BASE]).exit(11);
    assert_eq!(script.play().stacks(), [UNCERTAIN, "first;first_main;base"]);
}

#[test]
fn a_swap_is_noticed_in_a_process_whose_records_have_no_pid() {
    let mut script = Script::new();
    script.is_outside = true;
    script.spawn(10, "first").map(10, PLUGIN, "libalpha.so");
    script.at(100).sample(10, &[PLUGIN]);
    script.at(2100).map(10, PLUGIN, "libbeta.so").sample(10, &[PLUGIN]);
    // Another program at the same addresses must not cost this one its names.
    script.at(4100).spawn(11, "second").sample(10, &[BASE]);
    assert_eq!(script.play().stacks(), [ALPHA, BETA, "first;first_main;base"]);
}
