// SPDX-License-Identifier: GPL-2.0-only
//! Shapes of machine that QEMU cannot make, as sysfs trees. scx_utils reads the prefix once for
//! each process, so each test runs itself again with the prefix set.

mod fixtures;

use std::path::PathBuf;
use std::process::Command;

use fixtures::{AMD_RANK, Cpu, Tree, X3D_MODE, cpu};
use scx_now::cores::Class::{self, Big, Little, Medium, Preferred};
use scx_now::power::Power;
use scx_now::topology::Machine;

fn prefix() -> Option<PathBuf> {
    std::env::var_os("SCX_SYSFS_PREFIX").map(From::from)
}

fn in_tree(tree: Tree, check: impl FnOnce(anyhow::Result<Machine>)) {
    if prefix().is_some() {
        return check(Machine::detect());
    }
    let root = tempfile::tempdir().unwrap();
    tree.write(root.path());
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("SCX_SYSFS_PREFIX", root.path())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}

fn on_machine(
    possible: usize,
    cpus: &[Cpu],
    nodes: &[(usize, &'static str)],
    check: impl FnOnce(anyhow::Result<Machine>),
) {
    in_tree(Tree { possible, nodes: nodes.into(), ..Tree::of(cpus.to_vec()) }, check);
}

fn classes(machine: &Machine) -> Vec<Class> {
    machine.cores.cpus.values().map(|cpu| cpu.class).collect()
}

fn members(machine: &Machine) -> Vec<Vec<usize>> {
    machine.domains.iter().map(|domain| domain.cpus.clone()).collect()
}

#[test]
fn gaps_and_absent_cpus_are_left_out() {
    on_machine(64, &[0, 3, 17].map(|id| cpu(id, 0, 0)), &[(0, "10")], |machine| {
        let machine = machine.unwrap();
        assert_eq!((machine.possible_cpus, members(&machine)), (64, vec![vec![0, 3, 17]]));
        assert!(machine.little.is_empty() && machine.nohz_full.is_empty());
    });
}

#[test]
fn without_an_l3_a_node_is_one_domain() {
    let cpus = [0, 1, 2, 3].map(|id| Cpu { l3: None, ..cpu(id, id / 2, 0) });
    on_machine(4, &cpus, &[(0, "10 20"), (1, "20 10")], |machine| {
        assert_eq!(members(&machine.unwrap()), [[0, 1], [2, 3]]);
    });
}

#[test]
fn near_domains_come_before_far_ones_across_a_node_without_cpus() {
    let cpus = [cpu(0, 0, 0), cpu(1, 0, 1), cpu(2, 4, 2), cpu(3, 7, 3)];
    let nodes = [(0, "10 12 40 20"), (2, "12 10 40 40"), (4, "40 40 10 20"), (7, "20 40 20 10")];
    on_machine(4, &cpus, &nodes, |machine| {
        let machine = machine.unwrap();
        assert_eq!(members(&machine), [[0], [1], [2], [3]]);
        assert_eq!(machine.domains[1].others, [0, 3, 2]);
        assert_eq!(machine.domains[2].others, [3, 0, 1]);
    });
}

#[test]
fn a_ranking_makes_no_core_little_and_is_followed() {
    in_tree(fixtures::ryzen(), |machine| {
        let (mut machine, root) = (machine.unwrap(), prefix().unwrap());
        assert!(machine.little.is_empty());
        assert_eq!(classes(&machine), [[Preferred; 4], [Big; 4]].concat());
        // That is how an offline CPU reads.
        fixtures::write_cpu(&root, 7, AMD_RANK, 0);
        assert!(!machine.cores.refresh());
        (0..4).for_each(|id| fixtures::write_cpu(&root, id, AMD_RANK, 100));
        assert!(machine.cores.refresh());
        assert_eq!(machine.cores.of(Preferred), [4, 5, 6, 7]);
    });
}

#[test]
fn the_x3d_mode_chooses_the_die() {
    in_tree(fixtures::x3d(), |machine| {
        let mut machine = machine.unwrap();
        assert_eq!(classes(&machine), [[Big; 4], [Preferred; 4]].concat());
        fixtures::write(&prefix().unwrap(), X3D_MODE, "frequency");
        assert!(machine.cores.refresh());
        assert_eq!(classes(&machine), [[Preferred; 4], [Big; 4]].concat());
    });
}

#[test]
fn e_cores_are_medium_whatever_their_clock() {
    in_tree(fixtures::intel(), |machine| {
        let machine = machine.unwrap();
        assert_eq!(classes(&machine), [Big, Big, Big, Big, Medium, Medium]);
        assert_eq!(machine.cores.packing(), [4, 6, 0, 1, 2, 3]);
    });
}

#[test]
fn three_sizes_are_told_apart() {
    in_tree(fixtures::arm(), |machine| {
        let machine = machine.unwrap();
        assert_eq!(classes(&machine), [&[Little; 4][..], &[Medium; 3], &[Big]].concat());
        assert!(machine.little.into_iter().eq(0..7));
    });
}

#[test]
fn an_offline_big_core_makes_no_other_one_big() {
    in_tree(Tree::of(fixtures::arm().cpus.into_iter().take(7)), |machine| {
        assert_eq!(classes(&machine.unwrap()), [&[Little; 4][..], &[Medium; 3]].concat());
    });
}

#[test]
fn a_cache_too_big_for_one_heap_is_split() {
    let cpus: Vec<Cpu> = (0..260).map(|id| cpu(id, 0, 0)).collect();
    on_machine(1024, &cpus, &[(0, "10")], |machine| {
        let members = members(&machine.unwrap());
        assert_eq!(members.iter().map(Vec::len).collect::<Vec<_>>(), [130; 2]);
        assert!(members.concat().into_iter().eq(0..260));
    });
}

#[test]
fn too_many_possible_cpus_is_an_error_with_a_fix() {
    on_machine(8192, &[cpu(0, 0, 0)], &[(0, "10")], |machine| {
        assert!(machine.unwrap_err().to_string().contains("nr_cpus=4096"));
    });
}

fn two_cpus_with(file: &'static str, value: &'static str) -> Tree {
    let files = vec![("devices/system/cpu/cpu0/cpufreq/related_cpus", "0"), (file, value)];
    Tree { files, ..Tree::of([0, 1].map(|id| cpu(id, 0, 0))) }
}

const GOVERNORS: &str = "devices/system/cpu/cpu0/cpufreq/scaling_available_governors";

#[test]
fn speeds_are_asked_for_only_where_schedutil_may_run() {
    in_tree(two_cpus_with(GOVERNORS, "performance powersave"), |machine| {
        assert!(!machine.unwrap().cpufreq);
        fixtures::write(&prefix().unwrap(), GOVERNORS, "performance schedutil");
        assert!(Machine::detect().unwrap().cpufreq);
    });
}

#[test]
fn an_energy_model_saves_power_unless_a_profile_decides() {
    in_tree(two_cpus_with("../proc/sys/kernel/sched_energy_aware", "1"), |_| {
        assert!(Power::Auto.is_saving() && !Power::Performance.is_saving());
        fixtures::write(&prefix().unwrap(), "firmware/acpi/platform_profile", "performance");
        assert!(!Power::Auto.is_saving());
    });
}
