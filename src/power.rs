// SPDX-License-Identifier: GPL-2.0-only
//! `--power`: whether to keep light load on few CPUs.

use clap::ValueEnum;

use crate::sysfs;

/// power-profiles-daemon, tuned and TLP set whichever of these the machine has.
const PROFILES: [(&str, &[&str]); 2] = [
    ("firmware/acpi/platform_profile", &["low-power", "quiet", "cool"]),
    ("devices/system/cpu/cpufreq/policy0/energy_performance_preference", &["power"]),
];

/// Where light load goes.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Power {
    /// Follow the system's power profile; performance where there is none
    Auto,
    /// Use any idle CPU, the fastest first
    Performance,
    /// Keep light load on few, efficient CPUs
    Save,
}

impl Power {
    pub(crate) fn is_saving(self) -> bool {
        let says_so = |(file, words): &(&str, &[&str])| {
            sysfs::read(file).is_some_and(|word| words.contains(&word.as_str()))
        };
        self == Self::Save || (self == Self::Auto && PROFILES.iter().any(says_so))
    }

    pub(crate) fn can_change(self) -> bool {
        self == Self::Auto && PROFILES.iter().any(|(file, _)| sysfs::read(file).is_some())
    }
}
