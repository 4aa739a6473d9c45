// SPDX-License-Identifier: GPL-2.0-only
//! `--power`: whether to keep light load on few CPUs.

use clap::ValueEnum;

use crate::sysfs;

/// power-profiles-daemon, tuned and TLP set whichever of these the machine has.
const PROFILES: [(&str, &[&str]); 2] = [
    ("firmware/acpi/platform_profile", &["low-power", "quiet", "cool"]),
    ("devices/system/cpu/cpufreq/policy0/energy_performance_preference", &["power"]),
];

/// It reads 1 where the kernel has an energy model, by which EEVDF would place tasks.
const ENERGY_AWARE: &str = "../proc/sys/kernel/sched_energy_aware";

/// Where light load goes.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Power {
    /// Follow the system's power profile; where there is none, save only with an energy model
    Auto,
    /// Use any idle CPU, the fastest first
    Performance,
    /// Keep light load on few, efficient CPUs
    Save,
}

impl Power {
    pub fn is_saving(self) -> bool {
        let says_so = |(file, words): &(&str, &[&str])| {
            sysfs::read(file).is_some_and(|word| words.contains(&word.as_str()))
        };
        match self {
            Self::Auto if self.can_change() => PROFILES.iter().any(says_so),
            Self::Auto => sysfs::read(ENERGY_AWARE).is_some_and(|flag| flag == "1"),
            chosen => chosen == Self::Save,
        }
    }

    pub(crate) fn can_change(self) -> bool {
        self == Self::Auto && PROFILES.iter().any(|(file, _)| sysfs::read(file).is_some())
    }
}
