// SPDX-License-Identifier: GPL-2.0-only
//! The host's side of the cache model: what it counted, and `--profile`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::report::{number, section};

/// Begins a line on which the guest names a function, as in `/proc/kallsyms`.
pub const SYMBOL: &str = "S ";
/// BPF programs and their trampolines lie here on x86-64, under `nokaslr`.
const MODULES: u64 = 0xffff_ffff_a000_0000;
const KERNEL: u64 = 1 << 63;
const SHOWN: usize = 50;

/// Instructions, cache lines that moved between CPUs, and nanoseconds of stall.
pub type Cost = [f64; 3];

fn add(sum: &mut Cost, cost: Cost) {
    sum.iter_mut().zip(cost).for_each(|(sum, part)| *sum += part);
}

/// The cost of each block of code, by its address.
pub struct Blocks(Vec<(u64, Cost)>);

impl Blocks {
    /// Reads what the model has written since the last call.
    pub fn take(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)?;
        fs::write(path, "")?;
        Self::parse(&text)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let block = |line: &str| {
            let mut words = line.split(' ');
            let address = u64::from_str_radix(words.next()?, 16).ok()?;
            let cost: Vec<f64> = words.map_while(|word| word.parse().ok()).collect();
            Some((address, cost.try_into().ok()?))
        };
        let blocks = text.lines().map(block).collect::<Option<_>>();
        Ok(Self(blocks.context("the cache model wrote a line that is no block")?))
    }

    pub fn total(&self, wanted: impl Fn(u64) -> bool) -> Cost {
        let mut sum = Cost::default();
        self.0.iter().filter(|block| wanted(block.0)).for_each(|block| add(&mut sum, block.1));
        sum
    }

    pub fn in_bpf(&self) -> Cost {
        self.total(|address| address >= MODULES)
    }

    /// The names in brackets are sums.
    pub fn by_function(&self, symbols: &Symbols) -> Profile {
        let mut functions = BTreeMap::<String, Cost>::new();
        for &(address, cost) in &self.0 {
            let name = symbols.0.range(..=address).next_back().map_or("?", |(_, name)| name);
            let names: &[&str] = match address {
                MODULES.. => &["(all)", "(BPF)", name],
                KERNEL.. => &["(all)", "(kernel)", name],
                _ => &["(all)", "(user)"],
            };
            for name in names {
                add(functions.entry(name.to_string()).or_default(), cost);
            }
        }
        functions
    }
}

pub type Profile = BTreeMap<String, Cost>;

/// Functions by their first address.
#[derive(Default)]
pub struct Symbols(BTreeMap<u64, String>);

impl Symbols {
    /// Takes a line of `ADDRESS NAME`. A BPF function loses the hash that the kernel puts first.
    pub fn learn(&mut self, line: &str) {
        let Some((address, name)) = line.split_once(' ') else { return };
        let own = name.strip_prefix("bpf_prog_").and_then(|rest| rest.get(17..));
        let own = own.filter(|_| name.as_bytes().get(25) == Some(&b'_'));
        let name = own.map_or(name.into(), |own| format!("bpf:{own}"));
        self.0.extend(u64::from_str_radix(address, 16).map(|address| (address, name)));
    }
}

/// In the guest: prints the functions of BPF programs, and with `all` the kernel's too.
pub fn print_symbols(all: bool) -> Result<()> {
    let mut lines = String::new();
    for line in fs::read_to_string("/proc/kallsyms")?.lines() {
        if let [address, "t" | "T", name, module @ ..] =
            &line.split_whitespace().collect::<Vec<_>>()[..]
            && (all || !module.is_empty())
            && !name.starts_with("__pfx_")
        {
            lines += &format!("{SYMBOL}{address} {name}\n");
        }
    }
    print!("{lines}");
    Ok(())
}

/// The functions that take most time under any of the schedulers.
pub fn table(title: &str, profiles: &[(String, Profile)]) -> String {
    let time = |name: &String| {
        let costs = profiles.iter().filter_map(|(_, profile)| profile.get(name));
        costs.map(|[instructions, _, stall]| instructions + stall).fold(0.0, f64::max)
    };
    let mut names: Vec<&String> = profiles.iter().flat_map(|(_, profile)| profile.keys()).collect();
    names.sort_by(|a, b| time(b).total_cmp(&time(a)).then(a.cmp(b)));
    names.dedup();
    let row = |name: &&String| {
        let cells = profiles.iter().flat_map(|(_, profile)| match profile.get(*name) {
            Some(cost) => cost.map(number),
            None => Default::default(),
        });
        std::iter::once(name.to_string()).chain(cells).collect()
    };
    let columns = |(name, _): &(String, _)| {
        [format!("{name}: instructions"), "lines moved".into(), "stall, ns".into()]
    };
    let heading: Vec<String> = profiles.iter().flat_map(columns).collect();
    let heading = std::iter::once("").chain(heading.iter().map(String::as_str)).collect();
    section(title, heading, names.iter().take(SHOWN).map(row).collect())
}
