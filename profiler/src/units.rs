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

pub fn bytes(count: u64) -> String {
    let mut value = count as f64;
    let mut units = ["B", "kB", "MB", "GB"].into_iter();
    let unit = units.find(|_| {
        value < 999.5 || {
            value /= 1000.0;
            false
        }
    });
    let decimals = usize::from(value < 9.95 && count > 999);
    format!("{value:.decimals$} {}", unit.unwrap_or("TB"))
}

/// `1 CPU`, `0.5 CPUs`
pub fn counted(count: f64, noun: &str) -> String {
    let count = format!("{}", (count * 100.0).round() / 100.0);
    let plural = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{plural}")
}
