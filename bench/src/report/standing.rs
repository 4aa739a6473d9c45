// SPDX-License-Identifier: GPL-2.0-only
//! The one answer at the top: how scx_now stands against EEVDF, over every row.

use std::cmp::Ordering;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::charts::{OURS, THEIRS, font};
use super::number;
use super::rows::ROWS;
use crate::contenders::{EEVDF, NOW};
use crate::results::Results;

const WORSE: RGBColor = RGBColor(0xc0, 0x39, 0x2b);
const COLUMNS: usize = 2;
const COLUMN_WIDTH: i32 = 560;
const PITCH: i32 = 14;
/// Where a ratio of 1 lies in a column, and the width of a factor of ten.
const AXIS: (i32, f64) = (370, 75.0);
/// A ratio beyond these is drawn to the edge, and still labelled with its value.
const DECADES: (f64, f64) = (-1.2, 1.8);

pub struct Ratio {
    pub name: String,
    /// Above 1, scx_now is the better. It is 0 if scx_now failed where EEVDF did not.
    pub gain: f64,
    pub standing: Ordering,
}

/// Of each row that has a direction and was run under both, from the worst to the best.
pub fn ratios(results: &Results) -> Vec<Ratio> {
    let mut ratios = Vec::new();
    for row in ROWS.iter() {
        let Some(theirs) = row.median(results, EEVDF) else { continue };
        let gain = match row.summary(results, NOW) {
            Ok(ours) => row.gain(ours.median, theirs),
            Err("" | "skipped") => None,
            Err(_) => row.gain(theirs, theirs).map(|_| 0.0),
        };
        ratios.extend(gain.map(|gain| {
            let is_level = (gain - 1.0).abs() <= row.tolerance();
            let standing = if is_level { Ordering::Equal } else { gain.total_cmp(&1.0) };
            Ratio { name: row.name(), gain, standing }
        }));
    }
    ratios.sort_by(|a, b| a.gain.total_cmp(&b.gain));
    ratios
}

fn counts(ratios: &[Ratio]) -> String {
    let [better, level, worse] = [Ordering::Greater, Ordering::Equal, Ordering::Less]
        .map(|standing| ratios.iter().filter(|ratio| ratio.standing == standing).count());
    format!("Against EEVDF, {better} rows are better, {level} are level and {worse} are worse.")
}

pub fn summary(results: &Results) -> String {
    let ratios = ratios(results);
    let worst = ratios.iter().find(|ratio| ratio.standing == Ordering::Less);
    let worst = worst.and_then(|Ratio { name, .. }| {
        let row = ROWS.iter().find(|row| row.name() == *name)?;
        let medians = row.median(results, NOW).zip(row.median(results, EEVDF));
        let words = medians.map_or("it failed".into(), |(ours, theirs)| row.in_words(ours, theirs));
        Some(format!(" The worst is {name}: {words}."))
    });
    match ratios.is_empty() {
        true => String::new(),
        false => format!("**{}**{}\n\n", counts(&ratios), worst.unwrap_or_default()),
    }
}

/// Every ratio as a bar on a log scale. Returns whether there was any.
pub fn draw(results: &Results, path: &Path) -> Result<bool> {
    let ratios = ratios(results);
    if ratios.is_empty() {
        return Ok(false);
    }
    let (down, top) = (ratios.len().div_ceil(COLUMNS), 84);
    let bottom = top + PITCH * down as i32;
    let size = (COLUMNS as u32 * COLUMN_WIDTH as u32, bottom as u32 + 8);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    page.draw_text(&counts(&ratios), &font(21, HPos::Left), (8, 18))?;
    let how = "How many times better scx_now is, on a log scale, under emulation";
    page.draw_text(how, &font(16, HPos::Left), (8, 42))?;
    for (ratios, left) in ratios.chunks(down).zip((0..).step_by(COLUMN_WIDTH as usize)) {
        let x =
            |gain: f64| left + AXIS.0 + (gain.log10().clamp(DECADES.0, DECADES.1) * AXIS.1) as i32;
        for mark in [0.1, 1.0, 10.0] {
            page.draw(&PathElement::new([(x(mark), top - 8), (x(mark), bottom)], THEIRS))?;
            page.draw_text(&mark.to_string(), &font(14, HPos::Center), (x(mark), top - 16))?;
        }
        for (Ratio { name, gain, standing }, y) in
            ratios.iter().zip((top..).step_by(PITCH as usize))
        {
            let colour = [WORSE, THEIRS, OURS][(*standing as i32 + 1) as usize];
            let (from, to) = (x(gain.min(1.0)), x(gain.max(1.0)) + 1);
            page.draw_text(name, &font(13, HPos::Right), (x(0.0) - 4, y))?;
            page.draw(&Rectangle::new([(from, y - 5), (to, y + 5)], colour.filled()))?;
            page.draw_text(&number(*gain), &font(13, HPos::Left), (to + 4, y))?;
        }
    }
    page.present()?;
    Ok(true)
}
