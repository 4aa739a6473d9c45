// SPDX-License-Identifier: GPL-2.0-only
//! The command line. Nothing here can attach a scheduler; those tests run in guests.

use std::process::Command;

fn scx_now(args: &str, timeout_ms: Option<&str>) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_scx_now"));
    // Should a bad value get through, this keeps the scheduler off the host.
    command.arg("--help-stats").args(args.split_whitespace());
    let output = command.envs(timeout_ms.map(|value| ("SCX_TIMEOUT_MS", value))).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_value_out_of_range_is_a_usage_error_that_gives_the_range() {
    let cases = [
        ("--slice-us 0", "100 to 100000"),
        ("-s 100001", "100 to 100000"),
        ("-s -5", "100 to 100000"),
        ("-s 99999999999999999999", "100 to 100000"),
        ("--stats nan", "0.01 to 86400"),
        ("--stats inf", "0.01 to 86400"),
        ("--stats -1", "0.01 to 86400"),
        ("--monitor 0", "0.01 to 86400"),
        ("--exit-dump-len 4294967295", "0 to 2097152"),
        ("--metrics 70000", "1 to 65535"),
        ("--metrics nowhere", "1 to 65535"),
        ("--preempt often", "auto, immediate, lazy, off"),
        ("--clock sundial", "auto, ktime"),
        ("--power turbo", "auto, performance, save"),
        ("--top 0", "0.01 to 86400"),
        ("--compare 1", "2 to 86400"),
        ("--waits --since 61", "1 to 60"),
        ("--pid 1", "--waits"),
        ("--monitor 1 --cgroup a", "--waits or --top"),
        ("--top --since 5", "--since needs --waits"),
        ("--with scx_simple", "--compare"),
        ("--compare 2 --with \"", "quotes"),
        ("-- true", "--compare"),
        ("--compare 2 --more (.)", "a command after --"),
        ("--compare 2 --more rate -- true", "in a group"),
        ("--compare 2 --less ( -- true", "unclosed group"),
        ("--compare 2 --more (.) --less (.) -- true", "cannot be used with"),
        ("--observe --compare 2", "cannot be used with"),
        ("--stats 5parsecs", "with a unit"),
        ("--json", "--stats"),
        ("--stats 1 --monitor 1", "cannot be used with"),
    ];
    for (args, hint) in cases {
        let (code, text) = scx_now(args, None);
        assert!(code == Some(2) && text.contains(hint), "{args}: {code:?} {text}");
    }
}

#[test]
fn another_schedulers_flags_are_traced_to_their_source() {
    let cases = [
        ("--autopower", r#"SCX_FLAGS="""#),
        ("-m performance", r#"SCX_FLAGS="--power performance""#),
        ("--powersave", r#"SCX_FLAGS="--power save""#),
    ];
    for (args, fix) in cases {
        let (code, text) = scx_now(args, None);
        assert!(
            code == Some(2) && text.contains("/etc/default/scx") && text.contains(fix),
            "{text}"
        );
    }
    assert!(!scx_now("--slice", None).1.contains("SCX_FLAGS"));
}

#[test]
fn the_libbpf_options_are_only_in_the_long_help() {
    assert!(!scx_now("-h", None).1.contains("--kconfig"));
    assert!(scx_now("--help", None).1.contains("--kconfig"));
    assert_eq!(scx_now("--relaxed-maps true", None).0, Some(0));
}

#[test]
fn a_bad_watchdog_is_a_usage_error() {
    for value in ["soon", "0", "30001"] {
        let (code, text) = scx_now("", Some(value));
        assert!(code == Some(2) && text.contains("100 to 30000"), "{value}: {code:?} {text}");
    }
}

#[test]
fn every_statistic_is_described() {
    let (code, text) = scx_now("", None);
    assert_eq!(code, Some(0));
    for (name, description, _) in scx_now::stats::Stats::default().counters() {
        assert!(text.contains(name) && text.contains(description), "{name}");
    }
}

#[test]
fn the_version_has_the_release_and_the_commit() {
    assert_eq!(scx_now("-V", None), (Some(0), format!("scx_now {}\n", scx_now::VERSION)));
    let (release, commit) = scx_now::VERSION.split_once('+').unwrap();
    let (time, hash) = commit.split_once(".g").unwrap();
    assert!(release == env!("CARGO_PKG_VERSION") && time.parse::<u64>().is_ok() && hash.len() >= 7);
}
