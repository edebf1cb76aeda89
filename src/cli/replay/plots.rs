//! The plots of the page, as SVG. They hold numbers and dates, and no text from a trace or a file.

use anyhow::Result;
use jiff::Timestamp;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use crate::analysis::replay::Series;

const SIZE: (u32, u32) = (960, 260);
const USED: RGBColor = RGBColor(59, 118, 217);
const ACCENT: RGBColor = RGBColor(214, 133, 22);
const GRID: RGBColor = RGBColor(223, 228, 235);
const LABELS: RGBColor = RGBColor(88, 101, 119);

const WAIT_MARKS: [(f64, &str); 10] = [
    (1.0, "1 s"),
    (10.0, "10 s"),
    (60.0, "1 min"),
    (600.0, "10 min"),
    (3600.0, "1 h"),
    (21_600.0, "6 h"),
    (86_400.0, "1 day"),
    (604_800.0, "1 week"),
    (2_592_000.0, "30 days"),
    (31_536_000.0, "1 year +"),
];

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

struct Axis<'a> {
    end: f64,
    label: &'a dyn Fn(&f64) -> String,
}

fn plot(x: Axis, y: Axis, draw: impl FnOnce(&mut Chart) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .margin_right(40)
            .x_label_area_size(24)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..x.end, 0.0..y.end)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(LABELS)
            .label_style(("sans-serif", 15).into_font().color(&LABELS))
            .x_labels(11)
            .y_labels(8)
            .x_label_formatter(x.label)
            .y_label_formatter(y.label)
            .draw()?;
        draw(&mut chart)?;
        area.present()?;
    }
    Ok(svg)
}

/// `limit` is drawn as a line.
pub fn over_time(values: &[f64], series: &Series, first: Timestamp, limit: Option<f64>) -> Result<String> {
    let (end, step) = (values.len().max(1) as f64, series.step_seconds as f64);
    let format = match end * step {
        ..3600.0 => "%T",
        ..864_000.0 => "%m-%d %H:%M",
        _ => "%F",
    };
    let time = |x: &f64| {
        let time = Timestamp::from_second(first.as_second() + (x * step) as i64);
        time.map(|time| time.strftime(format).to_string()).unwrap_or_default()
    };
    let top = values.iter().copied().chain(limit).fold(1.0, f64::max) * 1.05;
    let amount = |y: &f64| format!("{}", (y * 100.0).round() / 100.0);
    plot(Axis { end, label: &time }, Axis { end: top, label: &amount }, |chart| {
        let steps = values.iter().enumerate().flat_map(|(index, y)| [(index as f64, *y), (index as f64 + 1.0, *y)]);
        chart.draw_series(AreaSeries::new(steps, 0.0, USED.mix(0.75)))?;
        if let Some(limit) = limit {
            chart.draw_series(LineSeries::new([(0.0, limit), (end, limit)], ACCENT.stroke_width(2)))?;
        }
        Ok(())
    })
}

/// The part of the jobs that had started after each wait. Waits span many orders of magnitude, so the marks are evenly
/// spaced, and the axis is logarithmic between them.
pub fn started_within(series: &Series) -> Result<String> {
    let position = |wait: i64| {
        let wait = wait.max(1) as f64;
        let steps = WAIT_MARKS.windows(2).map(|pair| (wait / pair[0].0).log(pair[1].0 / pair[0].0).clamp(0.0, 1.0));
        steps.sum::<f64>()
    };
    let end = position(series.wait_quantiles.last().copied().unwrap_or(0)).ceil().max(2.0);
    let wait = |x: &f64| {
        let mark = WAIT_MARKS.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6);
        mark.map(|(_, label)| label.to_string()).unwrap_or_default()
    };
    plot(Axis { end, label: &wait }, Axis { end: 100.0, label: &|y| format!("{y:.0}%") }, |chart| {
        let points = series.wait_quantiles.iter().enumerate().map(|(rank, wait)| (position(*wait), rank as f64 / 10.0));
        chart.draw_series(LineSeries::new(points.chain([(end, 100.0)]), USED.stroke_width(2)))?;
        Ok(())
    })
}
