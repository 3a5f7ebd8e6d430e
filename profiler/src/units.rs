//! Quantities as people read them.

pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..0.000_995 => (seconds * 1e6, "µs"),
        ..0.995 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let decimals = usize::from(value < 9.95 || unit == "s" && value < 99.95);
    format!("{value:.decimals$} {unit}")
}

pub fn percent(part: f64, whole: f64) -> String {
    let share = if whole > 0.0 { part / whole } else { 0.0 };
    format!("{:.0}%", share * 100.0)
}
