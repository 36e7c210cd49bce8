use super::{
    Build, assert_sleeps_in, assert_stacks_are_seen, in_container, start, without_stripped_frames,
};
use crate::support::{Daemon, Lab, eventually, free_port};

const DEBIAN: &str = "/usr/bin/php8.2";

fn php(program: &str) -> Build {
    Build { program: program.into(), folder: "php", ending: "php", prefix: "" }
}

#[test]
fn functions_have_their_known_shares() {
    php(DEBIAN).check_split();
}

#[test]
fn deep_stacks_and_short_scripts_are_named() {
    php(DEBIAN).check_depth_and_short_life();
}

#[test]
fn a_function_that_is_freed_gives_its_name_to_no_other() {
    php(DEBIAN).check_churn();
}

fn check_shapes(lab: &Lab, daemon: Daemon<'_>, build: &Build) {
    let callback = "*;{main shapes.php} shapes.php:23;Cart::sorter shapes.php:13;usort;*;zend_call_function*;Cart::compare shapes.php:9;spin shapes.php:4;*";
    assert_stacks_are_seen(
        &daemon,
        &[callback, "*;{main shapes.php} *;produce shapes.php:17;spin *"],
    );
    daemon.stop();
    let sleeper = start(lab, &build.command("shapes", "nap"));
    assert_sleeps_in(
        &lab.daemon(&format!("--thread-time --pid {}", sleeper.pid())),
        "*;{main shapes.php};nap;sleep;*",
    );
}

#[test]
fn in_a_container_callbacks_and_generators_have_their_lines() {
    let lab = lab!(parallel);
    let container = in_container(&lab, "php", &[DEBIAN, "shapes.php"]);
    check_shapes(
        &lab,
        lab.daemon(&format!("--frequency 499 --container {}", container.id)),
        &php(DEBIAN),
    );
    let told = lab.run(&format!("profiler doctor --pid {}", container.pid)).stdout;
    assert!(told.contains("read from the memory of PHP 8.2"), "{told}");
}

#[test]
#[ignore = "only with --full"]
fn other_versions() {
    for version in ["8.0", "8.1", "8.5"] {
        let build = php(&format!("$TOOLS/php-{version}/bin/php"));
        build.check_split();
        build.check_depth_and_short_life();
        build.check_churn();
        let lab = lab!(parallel);
        let app = start(&lab, &build.command("shapes", ""));
        check_shapes(&lab, lab.daemon(&format!("--frequency 499 --pid {}", app.pid())), &build);
    }
}

#[test]
fn a_site_under_php_fpm_is_named_with_and_without_opcache() {
    let lab = lab!(parallel);
    for uses_opcache in [0, 1] {
        let (port, name) = (free_port(), lab.unique(&format!("php{uses_opcache}")));
        lab.write("fpm.conf", "[global]\nerror_log = fpm.log\n[site]\nlisten = fpm.socket\npm = static\npm.max_children = 2\n");
        lab.run(&format!(
            r#"cp $SOURCE/workloads/php/index.php .; touch -d 2020-01-01 index.php; ln -s /usr/sbin/php-fpm8.2 {name}
             echo "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; server {{
                 listen 127.0.0.1:{port}; location / {{ fastcgi_pass unix:$PWD/fpm.socket;
                 fastcgi_param REQUEST_METHOD GET; fastcgi_param SCRIPT_FILENAME $PWD/index.php; }} }} }}" > nginx.conf"#
        ));
        let fpm = lab
            .spawn(&format!("./{name} -F -R -p $PWD -y fpm.conf -d opcache.enable={uses_opcache}"));
        let _nginx = lab.spawn("nginx -p $PWD -e nginx.log -c nginx.conf");
        let url = format!("http://127.0.0.1:{port}/");
        eventually("it serves", || lab.try_run(&format!("curl -sf {url}")).code == Some(0));
        let load = lab.spawn(&format!("wrk -t1 -c2 -d100 {url}"));
        lab.run(&format!(
            "profiler record --name {name} --duration 4s --frequency 997 -o a.folded"
        ));
        drop(load);
        lab.run(&format!("kill {}", fpm.pid()));
        eventually("its workers end", || !lab.path("fpm.socket").exists());
        let profile = without_stripped_frames(&lab.folded("a.folded"));
        profile.assert_whole_and_named(0.97);
        profile.assert_share(
            r"*;{main index.php};Twig\Environment::render;*;__TwigTemplate_*::doDisplay;*",
            0.15,
        );
    }
}
