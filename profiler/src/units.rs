//! Quantities as people read and type them.

use std::time::Duration;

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
    let plural = if count == "1" {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{count} {noun}{plural}")
}

/// `30s`, `2m`, `1h30m`, `1.5 Min`; a bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let refusal = || "give a time above zero, such as 30s, 2m or 1h30m".to_owned();
    let text = text.to_lowercase().replace(' ', "");
    let is_digit = |letter: char| letter.is_ascii_digit() || letter == '.';
    let (mut rest, mut seconds) = (text.as_str(), 0.0);
    while !rest.is_empty() {
        let (number, after) =
            rest.split_at(rest.find(|letter| !is_digit(letter)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_digit).unwrap_or(after.len()));
        let scale = match unit {
            "" if number == text => 1.0,
            "ms" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            _ => return Err(refusal()),
        };
        seconds += number.parse::<f64>().map_err(|_| refusal())? * scale;
        rest = after;
    }
    Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or_else(refusal)
}

#[cfg(test)]
mod tests {
    use super::parse_duration;

    #[test]
    fn durations_as_people_type_them() {
        for (text, seconds) in [
            ("30", 30.0),
            ("30S", 30.0),
            ("2m", 120.0),
            ("1.5 Min", 90.0),
            ("1h30m", 5400.0),
            ("500ms", 0.5),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(std::time::Duration::from_secs_f64(seconds))
            );
        }
        for text in ["", "0", "-3s", "s", "1h30", "3 days", "1e99", "1..2s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
