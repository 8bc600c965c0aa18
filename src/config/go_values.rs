//! Flag values, parsed as Go's pflag parses them.

use std::time::Duration;

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    crate::text::boolean(text).ok_or("use true or false")
}

/// Reads an integer, where `0x10` is 16 and `010` is 8.
pub fn integer(text: &str) -> Result<i64, &'static str> {
    let (sign, digits) = split_sign(text);
    let digits = digits.to_ascii_lowercase().replace('_', "");
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0b", rest)) => (2, rest),
        Some(("0o", rest)) => (8, rest),
        _ if digits.starts_with('0') => (8, &*digits),
        _ => (10, &*digits),
    };
    let magnitude = i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']));
    magnitude.map(|magnitude| sign * magnitude).ok_or("use a whole number")
}

/// An integer that fits `T`, such as a port or a `NonZero` count.
pub fn natural<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    let number = integer(text)?;
    number.to_string().parse().map_err(|_| if number > 0 { "use a smaller number" } else { "use a positive number" })
}

/// A rate per second. Zero or less is allowed, for flags where that means "no limit".
pub fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|&rate: &f64| rate <= 0.0 || (1e-3..=1e9).contains(&rate));
    rate.ok_or("use a number of calls a second, of at least 0.001")
}

fn split_sign(text: &str) -> (i64, &str) {
    text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest))
}

/// Reads a text such as `1m30s`, `1.5h` or `-100ms` as nanoseconds.
pub fn signed_duration(text: &str) -> Result<i64, &'static str> {
    const FORM: &str = "use a duration with a unit, such as 500ms, 30s, 5m or 1h30m";
    let has_a_number = text.contains(|c: char| c.is_ascii_digit());
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|_| has_a_number).ok_or(FORM)?;
    let nanos = i64::try_from(Duration::from(parsed).as_nanos()).map_err(|_| "use a duration under 292 years")?;
    Ok(if parsed.is_negative() { -nanos } else { nanos })
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    u64::try_from(signed_duration(text)?).map(Duration::from_nanos).map_err(|_| "use a duration that is not negative")
}

/// A duration for a subcommand. It may begin with whole days, which Go's do not have, as in `7d` or `1d12h`.
pub fn duration_or_days(text: &str) -> Result<Duration, &'static str> {
    const FORM: &str = "use a duration with a unit, such as 90m, 24h or 7d";
    let text = text.trim().to_lowercase();
    let (days, rest) = text.split_once('d').unwrap_or(("0", &text));
    let days = Duration::from_hours(24) * days.parse::<u16>().map_err(|_| FORM)?.into();
    if rest.is_empty() && !text.is_empty() { Ok(days) } else { Ok(days + duration(rest).map_err(|_| FORM)?) }
}

/// A duration at which something repeats.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|period| period.as_millis() >= 10).ok_or("use a duration of at least 10ms")
}

/// One use of a list flag.
#[derive(Clone, Debug)]
pub struct List(Vec<String>);

impl List {
    /// The items of all uses, since a list flag appends when it is repeated.
    pub fn items(uses: &[Self]) -> Vec<&str> {
        uses.iter().flat_map(|list| &list.0).map(|item| item.trim()).filter(|item| !item.is_empty()).collect()
    }
}

/// Reads a list as one CSV record, so double quotes protect commas.
pub fn list(text: &str) -> Result<List, &'static str> {
    let record = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).into_records().next();
    let record = record.transpose().map_err(|_| "use a comma-separated list")?.unwrap_or_default();
    Ok(List(record.iter().map(str::to_owned).collect()))
}

/// One use of a map flag.
#[derive(Clone, Debug)]
pub struct FlagPairs(pub Vec<(String, String)>);

/// Reads `key=value` pairs. With a single `=` the text is one pair, commas and all.
pub fn pairs(text: &str) -> Result<FlagPairs, &'static str> {
    let fields = if text.matches('=').count() > 1 { list(text)?.0 } else { vec![text.trim_matches('"').to_owned()] };
    let pair = |field: &String| field.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
    fields.iter().map(pair).collect::<Option<_>>().map(FlagPairs).ok_or("use key=value pairs, separated by commas")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_subcommands_duration_may_have_days() {
        for (text, hours) in [("7d", Some(168)), ("1D12H", Some(36)), ("24h", Some(24)), ("0", Some(0))] {
            assert_eq!(duration_or_days(text).ok(), hours.map(Duration::from_hours), "{text}");
        }
        for text in ["", "7", "d", "-1d", "1d-1h", "7days", "99999999999d"] {
            assert!(duration_or_days(text).is_err(), "{text}");
        }
    }

    #[test]
    fn integers_honour_their_prefix() {
        let parsed = ["16", "0x10", "020", "+0b10000", "0o20", "-16", "0"].map(|text| integer(text).unwrap());
        assert_eq!(parsed, [16, 16, 16, 16, 16, -16, 0]);
        for text in ["", "08", "1.0", "0x", "--1", "0x-1", "é1"] {
            assert!(integer(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_zero_may_omit_the_unit() {
        let parsed = ["0", "1m30s", "1.5h", ".1s", "+100ms"].map(|text| duration(text).unwrap().as_millis());
        assert_eq!(parsed, [0, 90_000, 5_400_000, 100, 100]);
        for text in ["", "5", "1d", "s", "1m30", "1..5s", "-1s", "9999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_single_pair_keeps_its_commas() {
        let parse =
            |text| pairs(text).map(|pairs| pairs.0.iter().map(|(k, v)| format!("{k}:{v} ")).collect::<String>());
        assert_eq!(parse("\"a=1,2\"").unwrap(), "a:1,2 ");
        assert_eq!(parse("a=1,\"b=2,3\",c=x=y").unwrap(), "a:1 b:2,3 c:x=y ");
        assert!(parse("a").is_err() && parse("a=1,b,c=2").is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_parts_of_a_duration_add_up(hours in 0..999u64, seconds in 0..999u64, millis in 0..999u64) {
            let expected = Duration::from_millis((hours * 3600 + seconds) * 1000 + millis);
            prop_assert_eq!(duration(&format!("{millis}ms{hours}h{seconds}s")), Ok(expected));
            prop_assert_eq!(duration(&format!("{hours}h{seconds}.{millis:03}s")), Ok(expected));
        }
    }
}
