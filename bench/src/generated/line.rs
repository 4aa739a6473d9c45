// SPDX-License-Identifier: GPL-2.0-only
//! Things as lines of `key=value` words, and seeds as a list.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn write(thing: &impl Serialize) -> String {
    serde_urlencoded::to_string(thing).unwrap_or_default().replace('&', " ")
}

pub fn read<T: DeserializeOwned>(words: &str) -> Result<T> {
    Ok(serde_urlencoded::from_str(&Vec::from_iter(words.split_whitespace()).join("&"))?)
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug)]
pub struct Seeds(pub Vec<u64>);

impl std::str::FromStr for Seeds {
    type Err = anyhow::Error;

    fn from_str(list: &str) -> Result<Self> {
        const FORM: &str = "give numbers and rising ranges of up to 100000, such as 7,20-50";
        let mut seeds = Vec::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last): (u64, u64) =
                (first.parse().context(FORM)?, last.parse().context(FORM)?);
            ensure!(first <= last && last - first < 100_000, FORM);
            seeds.extend(first..=last);
        }
        seeds.sort_unstable();
        seeds.dedup();
        Ok(Self(seeds))
    }
}
