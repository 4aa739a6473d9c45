// SPDX-License-Identifier: GPL-2.0-only
//! The audit's own parts: its lines, its arithmetic, and its checks on traces that are made up.

use scx_now_audit::promises::Evidence;
use scx_now_audit::recording::{Counts, Notes};
use scx_now_audit::scenario::Scenario;
use scx_now_audit::trace::{Event, Kind, Leaving, Name};
use scx_now_audit::{arithmetic, draw};

const MS: i64 = 1_000_000;
const END_MS: i64 = 2300;

fn scenario(lines: &str) -> Scenario {
    lines.replace("; ", "\n").parse().unwrap()
}

#[test]
fn every_seed_gives_lines_that_read_back_the_same() {
    for seed in 0..3000 {
        let drawn = draw::scenario(seed);
        assert_eq!(drawn, draw::scenario(seed));
        assert_eq!(drawn.to_string().parse::<Scenario>().unwrap(), drawn, "seed {seed}");
        drawn.smaller().iter().for_each(|less| less.check().unwrap());
    }
}

#[test]
fn bad_lines_are_named_with_their_fix() {
    let hog = "program name=p threads=1";
    for (lines, words) in [
        ("prgram name=p".into(), "line 1: begin it with"),
        (format!("{hog} nicety=3"), "unknown field `nicety`"),
        (format!("{hog} cpus=3-1"), "no range such as"),
        (format!("{hog} cpus=4"), "too high a CPU"),
        (format!("{hog} group=a"), "no group a"),
        (format!("{hog} shape=pool"), "needs rest="),
        (format!("{hog}\nchange target=q nice=1"), "`q` is no program"),
        (format!("machine cpus=3 smt=true\n{hog}"), "whole cores"),
        (format!("{hog}\n{hog}"), "name= of its own"),
        (String::new(), "no program"),
    ] {
        let error = format!("{:#}", lines.parse::<Scenario>().unwrap_err());
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn shares_follow_weights_quotas_threads_and_affinity() {
    let due = |lines: &str, goal: &[f64]| {
        let scenario = scenario(lines);
        let threads = Vec::from_iter(scenario.programs.iter().map(|program| program.threads));
        let due = arithmetic::due(&scenario, &threads, &[1.0; 4]);
        assert!(
            due.iter().zip(goal).all(|(a, b)| (a.0 - b).abs() + (a.1 - b).abs() < 1e-6),
            "{lines}: {due:?}"
        );
    };
    let two = "program name=p threads=8 group=a; program name=q threads=20 group=b";
    due(&format!("group name=a weight=300; group name=b; {two}"), &[3.0, 1.0]);
    due(&format!("group name=a quota=0.5; group name=b; {two}"), &[0.5, 3.5]);
    due("program name=p threads=1 nice=-20; program name=q threads=9", &[1.0, 3.0]);
    due("program name=p threads=2 cpus=0; program name=q threads=10", &[2.0 / 3.0, 10.0 / 3.0]);
    due("program name=p threads=9 cpus=0; program name=q threads=6", &[1.0, 3.0]);
    // What a member cannot use stays in its group.
    due(
        "group name=a; group name=a.x weight=10000; group name=a.y; group name=b; \
         program name=p threads=1 group=a.x; program name=q threads=9 group=a.y; \
         program name=r threads=9 group=b",
        &[1.0, 1.0, 2.0],
    );
}

fn task(tid: u32) -> Name {
    Name { tid, comm: ["idle", "@p", "@q"][tid as usize].into(), priority: 120 }
}

/// Two hogs take turns of these lengths on CPU 0, and count their work. Returns what is broken.
fn broken(lines: &str, turns_ms: [i64; 2], interrupts_on_cpu_1: i64) -> Vec<usize> {
    let event = |at, cpu, kind| Event { at: at * MS, cpu, kind };
    let mut events =
        Vec::from([1, 2].map(|tid| event(0, 0, Kind::Wake { task: task(tid), on: 0 })));
    let (mut at, mut prev, mut work_ns) = (0, 0, [[0; 23]; 2]);
    while at < END_MS {
        let next = 1 + prev % 2;
        let switch = Kind::Switch { prev: task(prev), how: Leaving::Runnable, next: task(next) };
        events.push(event(at, 0, switch));
        let end = END_MS.min(at + turns_ms[next as usize - 1]);
        (at..end).for_each(|ms| work_ns[next as usize - 1][ms as usize / 100] += MS as u64);
        (at, prev) = (end, next);
    }
    let interrupt =
        |nth| event(nth * END_MS / interrupts_on_cpu_1, 1, Kind::Interrupt("timer".into()));
    events.extend((0..interrupts_on_cpu_1).map(interrupt));
    events.sort_by_key(|event| event.at);
    let counts = work_ns.map(|bins| Counts { work_ns: vec![bins.into()], longest_ns: 0 }).into();
    let notes = Notes { end: (END_MS * MS) as u64, tick_ns: 4_000_000, counts, ..Notes::default() };
    let scenario = scenario(lines);
    Evidence::from_events(&scenario, events, notes)
        .findings(None)
        .iter()
        .map(|it| it.promise)
        .collect()
}

#[test]
fn each_check_tells_a_good_trace_from_a_bad_one() {
    let pinned = "machine cpus=2; program name=p threads=1 cpus=0; program name=q threads=1 cpus=0";
    assert_eq!(broken(pinned, [3, 3], 0), [0; 0]);
    assert_eq!(broken(&pinned.replace(" cpus=0", ""), [3, 3], 0), [2, 4]);
    assert_eq!(broken(pinned, [50, 50], 0), [3]);
    assert_eq!(broken(pinned, [3, 2], 0), [4]);
    let scripts = pinned.replace("threads=1", "shape=tree threads=1 work=100 width=1");
    assert_eq!(broken(&scripts, [3, 3], 0), [0; 0]);
    assert_eq!(broken(&scripts, [3, 2], 0), [4]);
    assert_eq!(broken(pinned, [3, 3], 500), [7]);
    let grouped = "machine cpus=1; group name=a; group name=b; \
                   program name=p threads=1 group=a; program name=q threads=1 group=b";
    assert_eq!(broken(grouped, [3, 3], 0), [0; 0]);
    assert_eq!(broken(grouped, [9, 7], 0), [5]);
    assert_eq!(broken(&grouped.replace("name=a;", "name=a quota=0.4;"), [3, 3], 0), [5]);
}
