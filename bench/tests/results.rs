// SPDX-License-Identifier: GPL-2.0-only
//! Saved results, and what the report makes of them.

use anyhow::Result;
use scx_now_bench::against::{MOST_BOOTS, Verdict, judge};
use scx_now_bench::profile::{Blocks, Symbols};
use scx_now_bench::report::{self, standing};
use scx_now_bench::results::{Mode, Results};

/// As version 1 wrote it. Every later build has to read this.
const VERSION_1: &str = r#"{"version":1,"kernel":"7.3","platform":"emulation","host_cpu":"x","samples":[
{"mode":"counted","workload":"frame","scheduler":"now","round":0,"outcome":{"figures":{"p99":2000}}},
{"mode":"counted","workload":"frame","scheduler":"now","round":1,"outcome":{"figures":{"p99":2200}}},
{"mode":"counted","workload":"frame","scheduler":"now","round":2,"outcome":{"figures":{"p99":1800}}},
{"mode":"counted","workload":"frame","scheduler":"eevdf","round":0,"outcome":{"figures":{"p99":10000}}},
{"mode":"counted","workload":"frame","scheduler":"flash","round":0,"outcome":{"figures":{"p99":4000}}},
{"mode":"counted","workload":"frame","scheduler":"lavd","round":0,"outcome":{"figures":{"p99":1}}},
{"mode":"counted","workload":"frame","scheduler":"lavd","round":1,"outcome":"ejected"},
{"mode":"counted","workload":"frame","scheduler":"cosmos","round":0,"outcome":{"not_loaded":"why"}},
{"mode":"real","workload":"nice","scheduler":"now","round":0,"outcome":{"failed":"why"}}],
"heap":[{"cpus":2,"operations":1000,"ours_ns":1,"swapping_ns":2,"scan_ns":3}]}"#;

/// The same for version 2.
const VERSION_2: &str = r#"{"version":2,"kernel":"7.3","platform":"emulation","host_cpu":"x","samples":[
{"mode":"lockstep","workload":"game","scheduler":"now","round":0,"outcome":{"figures":{"p99":6000}}},
{"mode":"lockstep","workload":"game","scheduler":"eevdf","round":0,"outcome":{"figures":{"p99":18000}}},
{"mode":"lockstep","workload":"audio","scheduler":"now","round":0,"outcome":{"figures":{"p99":104}}},
{"mode":"lockstep","workload":"audio","scheduler":"eevdf","round":0,"outcome":{"figures":{"p99":100}}},
{"mode":"wide","workload":"pairs","scheduler":"now","round":0,"outcome":{"figures":{"rate":50}}},
{"mode":"wide","workload":"pairs","scheduler":"eevdf","round":0,"outcome":{"figures":{"rate":100}}},
{"mode":"programs","workload":"schbench","scheduler":"now","round":0,"outcome":{"skipped":"why"}}],
"heap":[],"hz":250,"versions":{"scx_flash":"1.1.4"},"others":[{"version":2,"kernel":"6.18",
"platform":"emulation","host_cpu":"x","samples":[],"heap":[],"hz":250,"versions":{},"others":[]}]}"#;

/// And for version 3, which added machines.
const VERSION_3: &str = r#"{"version":3,"kernel":"7.3","platform":"emulation","host_cpu":"x","samples":[
{"mode":"caches","workload":"pong","scheduler":"now","round":0,"outcome":{"figures":{"path":1418}}},
{"mode":"siblings","workload":"frame-idlers","scheduler":"now","round":0,"outcome":"ejected"}],
"heap":[],"hz":250,"versions":{},"others":[]}"#;

fn load(text: &str) -> Result<Results> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    Results::load(file.path())
}

#[test]
fn a_peer_that_was_ejected_is_no_figure_and_not_the_best() -> Result<()> {
    let tables = report::tables(&load(VERSION_1)?);
    let row = tables.lines().find(|line| line.contains("frame p99")).unwrap();
    let cells: Vec<&str> = row.split('|').map(str::trim).skip(2).take(8).collect();
    assert_eq!(
        cells,
        [
            "2000 ±10%",
            "10000",
            "ejected",
            "not loaded",
            "4000",
            "0.50",
            "≤ 0.4 × best",
            "MISSED (0.50)"
        ]
    );
    assert!(
        tables.lines().any(|line| line.contains("nice")
            && line.contains("failed")
            && line.contains("MISSED"))
    );
    Ok(())
}

#[test]
fn schedulers_with_too_few_boots_are_named() -> Result<()> {
    let tables = report::tables(&load(VERSION_1)?);
    assert!(tables.contains("Fewer than 3 boots: eevdf, lavd, cosmos, flash.\n"), "{tables}");
    Ok(())
}

#[test]
fn results_survive_saving_and_are_charted() -> Result<()> {
    let (results, directory) = (load(VERSION_1)?, tempfile::tempdir()?);
    assert_eq!(report::write(&results, directory.path())?, ["headline"]);
    assert!(std::fs::read_to_string(directory.path().join("headline.svg"))?.contains("frame p99"));
    let again = Results::load(&directory.path().join("results.json"))?;
    assert_eq!(report::tables(&again), report::tables(&results));
    Ok(())
}

#[test]
fn other_files_are_refused_with_the_reason() {
    for (text, reason) in [(r#"{"version":99}"#, "version 99"), ("{}", "no version"), ("", "EOF")] {
        assert!(format!("{:#}", load(text).unwrap_err()).contains(reason));
    }
}

#[test]
fn versions_2_and_3_open_whole() -> Result<()> {
    for text in [VERSION_2, VERSION_3] {
        let again = serde_json::to_string(&load(text)?)?.replace(".0}", "}");
        assert_eq!(again, text.replace('\n', ""));
    }
    Ok(())
}

#[test]
fn the_summary_counts_the_rows_and_names_the_worst() -> Result<()> {
    let summary = standing::summary(&load(VERSION_2)?);
    assert!(summary.contains("1 rows are better, 1 are level and 1 are worse"), "{summary}");
    assert!(summary.contains("pairs 1000 trips/s (wide): 0.50 times as much"), "{summary}");
    Ok(())
}

#[test]
fn only_what_was_not_measured_again_is_kept() -> Result<()> {
    let mut results = load(&VERSION_2.replace("6000", "7000").replace("audio", "heavy"))?;
    results.keep(load(VERSION_2)?)?;
    let p99 = |name| results.summary(Mode::Lockstep, name, "now", "p99").map(|one| one.median);
    assert_eq!([p99("game"), p99("audio")], [Ok(7000.0), Ok(104.0)]);
    assert!(results.keep(load(&VERSION_2.replace("7.3", "7.0"))?).is_err());
    Ok(())
}

/// Of 1000 rows in which each boot's figures differ by up to twofold, how many get `wanted`.
fn verdicts(gain: f64, wanted: &[Verdict]) -> usize {
    let mut random = fastrand::Rng::with_seed(1);
    let row = |_: &u32| {
        let mut boot = || gain * 2f64.powf(random.f64() - random.f64());
        let gains: Vec<f64> = (0..MOST_BOOTS).map(|_| boot()).collect();
        let mut looks = (2..=MOST_BOOTS).step_by(2).map(|boots| judge(&gains[..boots]).1);
        looks.find(|verdict| *verdict != Verdict::Unclear).is_some_and(|one| wanted.contains(&one))
    };
    (0..1000).filter(row).count()
}

#[test]
fn noise_gets_no_verdict_and_a_real_change_does() {
    assert!(verdicts(1.0, &[Verdict::Better, Verdict::Worse]) < 100);
    assert!(verdicts(2.0, &[Verdict::Better]) > 900 && verdicts(0.5, &[Verdict::Worse]) > 900);
}

#[test]
fn a_profile_adds_blocks_up_by_function() -> Result<()> {
    let mut symbols = Symbols::default();
    symbols.learn("ffffffff81000000 schedule");
    symbols.learn("ffffffffc0000000 bpf_prog_0123456789abcdef_scan");
    let blocks =
        "ffffffffc0000010 5 1 25\nffffffffc0000020 7 0 0\nffffffff81000008 3 0 12\n400000 9 0 0\n";
    let profile = Blocks::parse(blocks)?.by_function(&symbols);
    assert_eq!([profile["bpf:scan"], profile["schedule"]], [[12.0, 1.0, 25.0], [3.0, 0.0, 12.0]]);
    assert_eq!(profile["(all)"], [24.0, 1.0, 37.0]);
    Ok(())
}
