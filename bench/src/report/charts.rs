// SPDX-License-Identifier: GPL-2.0-only
//! Bar charts: a panel for each row of the report, and a bar for each scheduler.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::rows::{ROWS, Row};
use super::{number, standing};
use crate::contenders::{CONTENDERS, EEVDF, NOW, Role};
use crate::results::Mode::{self, Lockstep, Programs, Real};
use crate::results::{Results, Summary};

const PANEL_WIDTH: u32 = 330;
const BAR_PITCH: usize = 20;
const PANELS_ACROSS: usize = 3;
pub(super) const OURS: RGBColor = RGBColor(0x0b, 0x7a, 0x75);
pub(super) const THEIRS: RGBColor = RGBColor(0xb0, 0xb6, 0xbd);
/// Where the bars start, and the longest.
const BARS: (i32, f64) = (100, 160.0);

struct Chart {
    name: &'static str,
    title: &'static str,
    mode: Mode,
    /// Workloads and their figures.
    rows: &'static [(&'static str, &'static str)],
}

/// Of two with one name, the first that has figures is drawn.
#[rustfmt::skip]
const CHARTS: [Chart; 4] = [
    Chart {
        name: "programs",
        title: "Real programs beside hogs, on four emulated CPUs. Shorter is better",
        mode: Programs,
        rows: &[
            ("schbench-hogs", "p99"), ("redis-hogs", "p99"), ("nginx-hogs", "p99"),
            ("postgres-hogs", "p99"), ("nginx-units-hogs", "p99"), ("postgres-units-hogs", "p99"),
        ],
    },
    Chart { name: "shares", title: "Shares, with each target in brackets", mode: Lockstep, rows: SHARES },
    Chart {
        name: "real-time",
        title: "Real time; shorter is better",
        mode: Real,
        rows: &[("loaded", "p99"), ("frame", "p99"), ("chain", "p99"), ("noisy", "p99"), ("messaging", "ms"), ("hogs", "switches")],
    },
    Chart { name: "shares", title: "Shares, in real time, with each target in brackets", mode: Real, rows: SHARES },
];

#[rustfmt::skip]
const SHARES: &[(&str, &str)] =
    &[("nice", "ratio"), ("idle", "percent"), ("weight", "ratio"), ("quota", "cpus"), ("nappers", "percent"), ("starve", "seconds")];

pub(super) fn font(size: u32, align: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", size)).pos(Pos::new(align, VPos::Center))
}

fn bars(row: &Row, results: &Results) -> Vec<(&'static str, Result<Summary, &'static str>)> {
    let shown = CONTENDERS.iter().filter(|one| one.role != Role::Variant);
    let bars = shown.map(|one| (one.name, row.summary(results, one.name)));
    bars.filter(|(_, summary)| *summary != Err("")).collect()
}

fn draw_panel(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    row: &Row,
    results: &Results,
) -> Result<()> {
    let bars = bars(row, results);
    let mut values: Vec<f64> =
        bars.iter().filter_map(|(_, summary)| Some(summary.ok()?.median)).collect();
    values.sort_by(f64::total_cmp);
    // One far-out bar would flatten the rest, so it is cut off, and marked as such.
    let typical = values.get(values.len() / 2).copied().unwrap_or(1.0);
    let full = values.iter().copied().rfind(|value| *value <= 10.0 * typical).unwrap_or(1.0);

    area.draw_text(title, &font(17, HPos::Left), (8, 14))?;
    for ((name, summary), y) in bars.into_iter().zip((40..).step_by(BAR_PITCH)) {
        let value = summary.map_or(0.0, |summary| summary.median);
        let end = BARS.0 + ((value / full).min(1.0) * BARS.1).ceil() as i32;
        let colour = if name == NOW { OURS } else { THEIRS };
        let label = match summary {
            Ok(_) if value > full => format!("» {}", number(value)),
            Ok(_) => number(value),
            Err(word) => word.into(),
        };
        area.draw_text(name, &font(15, HPos::Right), (BARS.0 - 6, y))?;
        area.draw(&Rectangle::new([(BARS.0, y - 7), (end, y + 7)], colour.filled()))?;
        area.draw_text(&label, &font(15, HPos::Left), (end + 5, y))?;
    }
    Ok(())
}

/// Draws each chart that has figures, and returns their names.
pub fn draw_all(results: &Results, directory: &Path) -> Result<Vec<&'static str>> {
    let mut drawn = Vec::new();
    if standing::draw(results, &directory.join("headline.svg"))? {
        drawn.push("headline");
    }
    for chart in &CHARTS {
        let wanted =
            |row: &&Row| row.mode == chart.mode && chart.rows.contains(&(row.workload, row.figure));
        let measured =
            |row: &&Row| CONTENDERS.iter().any(|one| row.median(results, one.name).is_some());
        let rows: Vec<&Row> = ROWS.iter().filter(wanted).filter(measured).collect();
        if rows.is_empty() || drawn.contains(&chart.name) {
            continue;
        }
        let down = rows.len().div_ceil(PANELS_ACROSS);
        let path = directory.join(format!("{}.svg", chart.name));
        let most = rows.iter().map(|row| bars(row, results).len()).max().unwrap_or(0);
        let size =
            (PANEL_WIDTH * PANELS_ACROSS as u32, ((most + 2) * BAR_PITCH * down) as u32 + 40);
        let page = SVGBackend::new(&path, size).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw_text(chart.title, &font(20, HPos::Left), (8, 20))?;
        let panels = page.margin(40, 0, 0, 0).split_evenly((down, PANELS_ACROSS));
        for (panel, row) in panels.iter().zip(rows) {
            let goal = if chart.name == "shares" {
                format!(" ({})", row.goal(results))
            } else {
                String::new()
            };
            draw_panel(panel, &format!("{} {}{goal}", row.workload, row.label), row, results)?;
        }
        page.present()?;
        drawn.push(chart.name);
    }
    if draw_cliff(results, &directory.join("cliff.svg"))? {
        drawn.push("cliff");
    }
    Ok(drawn)
}

/// The p99 against the demand, with a panel for each sweep. Returns whether there was one.
fn draw_cliff(results: &Results, path: &Path) -> Result<bool> {
    let curve = |workload, scheduler| -> Vec<(f64, f64)> {
        let rows = ROWS.iter().filter(|row| row.workload == workload);
        rows.filter_map(|row| {
            Some((row.figure.parse().ok()?, row.median(results, scheduler)? / 1e3))
        })
        .collect()
    };
    let sweeps = [("cliff", "One task"), ("cliff-pool", "A pool in its own cgroup")];
    if sweeps.iter().all(|(workload, _)| curve(*workload, NOW).is_empty()) {
        return Ok(false);
    }
    let page = SVGBackend::new(path, (PANEL_WIDTH * PANELS_ACROSS as u32, 340)).into_drawing_area();
    page.fill(&WHITE)?;
    for (panel, (workload, title)) in page.split_evenly((1, 2)).iter().zip(sweeps) {
        let curves = [(NOW, OURS), (EEVDF, THEIRS)]
            .map(|(name, colour)| (name, colour, curve(workload, name)));
        let top = curves.iter().flat_map(|curve| &curve.2).fold(1.0, |top, point| point.1.max(top));
        let mut chart = ChartBuilder::on(panel)
            .caption(title, ("sans-serif", 20))
            .margin(15)
            .set_left_and_bottom_label_area_size(45)
            .build_cartesian_2d(0.0..205.0, 0.0..top * 1.05)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|percent| format!("{percent}"))
            .y_label_formatter(&|ms| format!("{ms}"))
            .x_desc("demand, % of its share")
            .y_desc("p99, ms")
            .draw()?;
        for (name, colour, points) in curves {
            let line = move |points| PathElement::new(points, colour.stroke_width(3));
            chart
                .draw_series([PathElement::new(points, colour.stroke_width(3))])?
                .label(name)
                .legend(move |(x, y)| line(vec![(x, y), (x + 20, y)]));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 15)).draw()?;
    }
    page.present()?;
    Ok(true)
}
