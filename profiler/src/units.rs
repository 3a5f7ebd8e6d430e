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

/// With one decimal, for figures that are held against a limit.
pub fn points(share: f64) -> String {
    format!("{:.1}%", share * 100.0).replace(".0%", "%")
}

/// In whatever currency the price was.
pub fn money(amount: f64) -> String {
    let decimals = match amount {
        ..0.1 => 4,
        ..100.0 => 2,
        _ => 0,
    };
    format!("{amount:.decimals$}")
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

/// To three digits or more.
pub fn figure(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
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
    const LONGEST: Duration = Duration::from_hours(1_000_000);
    // Lower case, because humantime takes `M` for months.
    let text = text.to_lowercase().replace(' ', "");
    // It takes neither a bare number, nor a fraction that it would have to round.
    let scaled = || {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = Some(&text[number.len()..]).filter(|unit| !unit.is_empty());
        let one = humantime::parse_duration(&format!("1{}", unit.unwrap_or("s"))).ok()?;
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? * one.as_secs_f64()).ok()
    };
    let parsed = scaled().or_else(|| humantime::parse_duration(&text).ok());
    parsed
        .filter(|&duration| !duration.is_zero() && duration <= LONGEST)
        .ok_or_else(|| "give a time above zero, such as 30s, 2m or 1h30m".to_owned())
}

/// The same, or none at all.
pub fn parse_offset(text: &str) -> Result<Duration, String> {
    let is_zero = text
        .trim()
        .trim_end_matches(char::is_alphabetic)
        .trim()
        .parse()
        == Ok(0.0);
    if is_zero {
        Ok(Duration::ZERO)
    } else {
        parse_duration(text)
    }
}

fn parse_number(text: &str) -> Option<f64> {
    // One comma before one or two digits is a decimal comma; any other could mean thousands.
    let is_decimal = text
        .split_once(',')
        .is_some_and(|(_, after)| after.len() < 3);
    let text = if is_decimal {
        text.replace(',', ".")
    } else {
        text.to_owned()
    };
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// From `10%` or `10` to 0.1.
pub fn parse_share(text: &str) -> Result<f64, String> {
    let (number, has_sign) = text
        .trim()
        .strip_suffix('%')
        .map_or((text, false), |number| (number, true));
    match parse_number(number.trim()) {
        Some(number) if !has_sign && number > 0.0 && number < 1.0 => Err(format!(
            "that could be {number}% or {}; add the % sign",
            points(number)
        )),
        Some(number) if number <= 100.0 => Ok(number / 100.0),
        _ => Err("give a percentage from 0% to 100%, such as 10%".to_owned()),
    }
}

/// For an hour, from `2.50`, `$2.50`, `2,50 EUR` or `60/day`.
pub fn parse_price(text: &str) -> Result<f64, String> {
    const CURRENCIES: &str = "usd us eur gbp jpy cny rmb inr cad aud chf krw sek nok dkk pln brl sgd dollar dollars euro euros";
    let text = text.to_lowercase().replace(" per ", "/").replace("gpu", "");
    let (amount, period) = text.split_once('/').unwrap_or((&text, "h"));
    let hours = match period.trim_matches(['/', '-', ' ']) {
        "" | "h" | "hr" | "hour" => Some(1.0),
        "s" | "sec" | "second" => Some(1.0 / 3600.0),
        "min" | "minute" => Some(1.0 / 60.0),
        "d" | "day" => Some(24.0),
        _ => None,
    };
    let is_numeric = |letter: char| letter.is_ascii_digit() || ".,-".contains(letter);
    let mut words =
        amount.split(|letter: char| !letter.is_alphabetic() && letter != '¢' && letter != '%');
    let has_only_currency =
        words.all(|word| word.is_empty() || CURRENCIES.split(' ').any(|known| known == word));
    let number = parse_number(amount.trim_matches(|letter| !is_numeric(letter)))
        .filter(|_| has_only_currency);
    let price = number.zip(hours).map(|(number, hours)| number / hours);
    price.ok_or_else(|| "give the price of one GPU for one hour as a plain number, such as 2.50, or for a day as 60/day".to_owned())
}

/// `256`, `4,096`, `4_096`, `1e3`, `32x4`
pub fn parse_count(text: &str) -> Result<u64, String> {
    let factor = |text: &str| {
        let mut groups = text.trim().split([',', '_']);
        let first = groups.next()?.to_owned();
        let digits =
            groups.try_fold(first, |all, group| (group.len() == 3).then(|| all + group))?;
        // A point before three digits could separate thousands.
        let is_ambiguous = digits
            .split_once('.')
            .is_some_and(|(_, after)| after.len() == 3 && !after.contains(['e', 'E']));
        let number = digits.parse::<f64>().ok().filter(|_| !is_ambiguous)?;
        ((1.0..1e15).contains(&number) && number.fract() == 0.0).then_some(number as u64)
    };
    let mut factors = text.split(['x', 'X', '×', '*']);
    let product = factors.try_fold(1, |product: u64, text| product.checked_mul(factor(text)?));
    product
        .ok_or_else(|| "give a whole number above zero, in digits, such as 256 or 32x8".to_owned())
}

/// `989T`, `1.2e12`, `312 TFLOPS`
pub fn parse_flops(text: &str) -> Result<f64, String> {
    let text = text.trim().to_lowercase();
    let text = ["flop/s", "flops", "flop"]
        .iter()
        .find_map(|unit| text.strip_suffix(unit))
        .unwrap_or(&text);
    let mut prefixes = "kmgtpe".chars().zip(1..);
    let (number, power) = prefixes
        .find_map(|(prefix, power)| Some((text.strip_suffix(prefix)?, power)))
        .unwrap_or((text, 0));
    let flops = parse_number(number).map(|number| number * 1000_f64.powi(power));
    flops
        .filter(|&flops| flops > 0.0)
        .ok_or_else(|| "give a number above zero, such as 989T or 1.2e12".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_prices_and_flops_as_people_type_them() {
        assert_eq!(
            ["10%", " 10 % ", "10", "10,0%"].map(parse_share),
            [const { Ok(0.1) }; 4]
        );
        assert!(
            ["0.1", "101%", "-1%", "ten", "nan", ""]
                .iter()
                .all(|text| parse_share(text).is_err())
        );
        assert_eq!(
            [
                "2.5",
                "$2.50",
                "2,50 €",
                "USD 2.5/h",
                "60/day",
                "$2.5 per GPU-hour"
            ]
            .map(parse_price),
            [const { Ok(2.5) }; 6]
        );
        assert!(
            [
                "-2",
                "1,000",
                "free",
                "2k",
                "250¢",
                "250 cents",
                "1800/month",
                "20/8"
            ]
            .iter()
            .all(|text| parse_price(text).is_err())
        );
        assert_eq!(
            ["312T", "312 TFLOPS", "3.12e14", "312000gflop/s"].map(parse_flops),
            [const { Ok(312e12) }; 4]
        );
    }

    #[test]
    fn counts_as_people_type_them() {
        for text in [
            "4096", " 4,096 ", "4_096", "4096.0", "4.096e3", "512x8", "512 × 8",
        ] {
            assert_eq!(parse_count(text), Ok(4096), "{text}");
        }
        for text in [
            "",
            "0",
            "-1",
            "4k",
            "4,5",
            "1.000",
            "2.5",
            "nan",
            "8x",
            "1e14x1e14",
        ] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_as_people_type_them() {
        for (text, seconds) in [
            ("30", 30.0),
            ("30S", 30.0),
            ("2m", 120.0),
            ("1.5 Min", 90.0),
            ("1h30m", 5400.0),
            ("500ms", 0.5),
            (".5s", 0.5),
            ("30.", 30.0),
            ("0.001h", 3.6),
            ("0.3333333333", 0.333_333_333_3),
            ("2M", 120.0),
            ("1 hr 30 mins", 5400.0),
            ("2 days", 172_800.0),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(std::time::Duration::from_secs_f64(seconds))
            );
        }
        for text in [
            "",
            "0",
            "-3s",
            "s",
            "1h30",
            "3 steps",
            "500000000000y",
            "1e99",
            "1..2s",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
