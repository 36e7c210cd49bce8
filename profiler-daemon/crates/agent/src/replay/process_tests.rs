//! Forks, execs, exits and files that are slow.

use super::script::{BASE, PLUGIN, Script};

#[test]
fn a_process_from_before_the_daemon_is_read_from_proc() {
    let mut script = Script::new();
    script.spawn(10, "first").map(10, PLUGIN, "libalpha.so");
    script.at(100).sample(10, &[PLUGIN, BASE]);
    assert_eq!(script.play().stacks(), ["first;first_main;base;alpha"]);
}

#[test]
fn each_side_of_an_exec_gets_its_own_program() {
    let mut script = Script::new();
    script.at(100).spawn(10, "first").sample(10, &[]);
    script.at(200).exec(10, "second").sample(10, &[]);
    let profile = script.play();
    assert_eq!(profile.stacks(), ["first;first_main", "second;second_main"]);
    assert_ne!(profile.samples[0].process.id, profile.samples[1].process.id);
}

#[test]
fn a_program_from_before_the_daemon_does_not_get_the_names_of_the_one_that_it_execs() {
    let mut script = Script::new();
    script.spawn(10, "first");
    script.at(100).sample(10, &[]);
    script.at(200).exec(10, "second").sample(10, &[]);
    assert_eq!(
        script.play().stacks(),
        ["first;[truncated];[unknown](no_mapping)", "second;second_main"]
    );
}

#[test]
fn a_reused_pid_is_another_process_even_if_its_records_were_lost() {
    for is_lost in [false, true] {
        let mut script = Script::new();
        script.at(100).spawn(10, "first").sample(10, &[BASE]);
        script.at(1100).sample(10, &[]);
        if is_lost {
            script.lose_records();
        }
        script.at(1200).exit(10);
        script.at(1300).spawn(10, "second");
        if is_lost {
            script.at(2500).resume();
        }
        // By now the first one's exit has been acted on, which must not remove the second.
        script.at(2600).sample(10, &[BASE]).at(4000).sample(10, &[]);
        let profile = script.play();
        assert_eq!(
            profile.stacks(),
            [
                "first;first_main;base",
                "first;first_main",
                "second;second_main;base",
                "second;second_main"
            ]
        );
        let ids = Vec::from_iter(profile.samples.iter().map(|sample| sample.process.id));
        assert!(ids[0] == ids[1] && ids[1] != ids[2] && ids[2] == ids[3]);
    }
}

#[test]
fn an_exec_whose_record_was_lost_is_noticed() {
    let mut script = Script::new();
    script.at(100).spawn(10, "first").sample(10, &[]);
    script.at(1100).sample(10, &[]).lose_records();
    script.at(1200).exec(10, "second").sample(10, &[BASE]);
    script.at(3000).resume();
    assert_eq!(script.play().stacks()[2], "second;second_main;base");
}

#[test]
fn a_child_that_ended_before_the_drain_is_named_through_its_parent() {
    let mut script = Script::new();
    script.spawn(10, "first").map(10, PLUGIN, "libalpha.so");
    script.at(100).fork(10, 11).sample(11, &[PLUGIN]).exit(11);
    assert_eq!(script.play().stacks(), ["first;first_main;alpha"]);
}

#[test]
fn one_look_at_a_file_serves_only_the_processes_that_had_mapped_it_by_then() {
    let mut script = Script::new();
    for pid in 10..13 {
        script.at(u64::from(pid) * 10).spawn(pid, "first").map(pid, PLUGIN, "libalpha.so");
        script.sample(pid, &[PLUGIN]);
    }
    // This keeps the inode.
    let (alpha, beta) = (script.path("libalpha.so"), script.path("libbeta.so"));
    script.at(1100).edit(move || std::fs::write(alpha, std::fs::read(beta).unwrap()).unwrap());
    script.spawn(13, "first").map(13, PLUGIN, "libalpha.so").sample(13, &[PLUGIN]);
    let [before, after] = ["first;first_main;alpha", "first;first_main;beta"];
    assert_eq!(script.play().stacks(), [before, before, before, after]);
}

#[test]
fn a_process_that_swaps_a_library_lends_its_names_to_no_other() {
    let mut script = Script::new();
    let (imposter, links) = (script.path("tmp/libalpha.so"), script.path("../proc/10/map_files"));
    std::fs::copy(script.path("libbeta.so"), &imposter).unwrap();
    for pid in [10, 11] {
        script.at(u64::from(pid) * 10).spawn(pid, "first").map(pid, PLUGIN, "libalpha.so");
        script.sample(pid, &[PLUGIN]);
    }
    script.edit(move || {
        std::fs::create_dir(&links).unwrap();
        let link = links.join(format!("{PLUGIN:x}-{:x}", PLUGIN + 0x1000));
        std::os::unix::fs::symlink(imposter, link).unwrap();
    });
    assert_eq!(script.play().stacks()[1], "first;first_main;alpha");
}

#[test]
fn a_slow_file_holds_up_only_its_own_samples() {
    let mut script = Script::new();
    script.at(100).spawn(10, "first").map(10, PLUGIN, "libalpha.so").hang_file("libalpha.so");
    script.sample(10, &[PLUGIN]).at(200).sample(10, &[BASE]);
    // Were the second sample held up, it would be too late for its file by the time it went on.
    let base = script.path("libbase.so");
    script.at(2000).edit(move || std::fs::remove_file(base).unwrap());
    script.at(9000).release_workers();
    assert_eq!(script.play().stacks(), ["first;first_main;alpha", "first;first_main;base"]);
}

#[test]
fn a_file_that_hangs_costs_its_names_until_it_has_been_read() {
    let mut script = Script::new();
    script.at(100).spawn(10, "first").map(10, PLUGIN, "libalpha.so").hang_file("libalpha.so");
    script.sample(10, &[PLUGIN]);
    script.at(20_000).release_workers().sample(10, &[PLUGIN]);
    assert_eq!(
        script.play().stacks(),
        ["first;[truncated];libalpha.so+0x1008(file_slow)", "first;first_main;alpha"]
    );
}

#[test]
fn shards_give_the_samples_that_one_thread_does() {
    let play = |shards| {
        let mut script = Script::new();
        script.shards = shards;
        script.at(10).spawn(10, "first").map(10, PLUGIN, "libalpha.so");
        // Each child is gone before the drain, so only its parent's records can name it.
        for pid in 11..50 {
            script.at(100 * u64::from(pid)).fork(10, pid);
            for _ in 0..100 {
                script.sample(pid, &[PLUGIN, BASE]);
            }
            script.exec(pid, "second").sample(pid, &[]).exit(pid);
        }
        script.at(6000).lose_records().at(6500).resume().sample(10, &[BASE]);
        script.play()
    };
    let (one, three) = (play(1), play(3));
    let count = |stack| three.stacks().iter().filter(|it| **it == stack).count();
    assert_eq!([count("first;first_main;base;alpha"), count("second;second_main")], [3900, 39]);
    let [mut expected, mut found] = [one.stacks(), three.stacks()];
    expected.sort_unstable();
    found.sort_unstable();
    assert_eq!(found, expected);
    assert_eq!(three.counts.get(model::Reason::SidebandLost), 1);
}
