// SPDX-License-Identifier: GPL-2.0-only
//! Saved results, and what the report makes of them.

use anyhow::Result;
use scx_now_bench::report;
use scx_now_bench::results::Results;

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
    assert!(std::fs::read_to_string(directory.path().join("headline.svg"))?.contains("ejected"));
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
