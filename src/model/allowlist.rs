//! The instance types whose Nodes wait for a definitive answer about their topology.

use std::str::FromStr;

use regex::Regex;

/// A set of instance types. It is written as a regular expression, or as a list with commas, such as `p5.48xlarge, g6e,
/// hpc`.
#[derive(Clone, Debug)]
pub struct Allowlist {
    text: String,
    /// The names of a list, or else the one regular expression.
    parts: Vec<PatternPart>,
}

#[derive(Clone, Debug)]
struct PatternPart {
    text: String,
    regex: Regex,
}

/// Why a pattern is no allowlist.
#[derive(Debug, thiserror::Error)]
#[error("not a regular expression, nor names with commas between them: {0}")]
pub struct InvalidAllowlist(String);

impl Allowlist {
    pub const DEFAULT: &str = r"^((hpc|trn|p|inf)[0-9]+[a-z]*(-[a-z0-9]+)?|g6e|g7e)\.[0-9a-z-]*$";

    pub fn covers(&self, instance_type: &str) -> bool {
        self.parts.iter().any(|part| part.regex.is_match(instance_type))
    }

    /// The pattern as the operator wrote it.
    pub fn pattern(&self) -> &str {
        &self.text
    }

    /// The names, or the regular expression, that match none of the `known` types.
    pub fn unmatched_parts(&self, known: &[&str]) -> Vec<&str> {
        let is_unmatched = |part: &&PatternPart| !known.iter().any(|instance_type| part.regex.is_match(instance_type));
        self.parts.iter().filter(is_unmatched).map(|part| &*part.text).collect()
    }
}

impl FromStr for Allowlist {
    type Err = InvalidAllowlist;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = match names(text) {
            Some(names) => {
                names.into_iter().map(|name| PatternPart::new(name, &pattern_for(name))).collect::<Result<_, _>>()?
            }
            None => vec![PatternPart::new(text, text)?],
        };
        Ok(Self { text: text.into(), parts })
    }
}

impl PatternPart {
    fn new(text: &str, pattern: &str) -> Result<Self, InvalidAllowlist> {
        // The regex crate draws the error over several lines, of which the last says what is wrong.
        let last_line = |text: String| text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        let regex = Regex::new(pattern).map_err(|error| InvalidAllowlist(last_line(error.to_string())))?;
        Ok(Self { text: text.into(), regex })
    }
}

/// The entries of `text`, if it is a list. A family may be written `p5` or `p5.*`.
fn names(text: &str) -> Option<Vec<&str>> {
    let entries = text.split(',').map(|entry| entry.trim().trim_end_matches(".*"));
    let names: Vec<_> = entries.filter(|name| !name.is_empty()).collect();
    let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-'));
    (text.contains(',') && !names.is_empty() && names.iter().all(is_name)).then_some(names)
}

fn pattern_for(name: &str) -> String {
    let is_type = name.contains('.');
    let is_family = name.contains(|c: char| c.is_ascii_digit());
    let followed_by = match (is_type, is_family) {
        (true, _) => "$",
        // `p6` covers `p6-b200`, and not `p6e`.
        (false, true) => "[.-]",
        // The series `p` covers `p5`, and `u` covers `u-6tb1`.
        (false, false) => "[0-9-]",
    };
    format!("^{}{followed_by}", regex::escape(&name.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_allowlist_covers_the_accelerated_and_hpc_families() {
        let allowlist: Allowlist = Allowlist::DEFAULT.parse().unwrap();
        let covered = ["p5.48xlarge", "p6-b200.48xlarge", "p6e-gb200.36xlarge", "trn1n.32xlarge", "hpc7a.96xlarge"];
        for instance_type in covered.into_iter().chain(["inf2.xlarge", "g6e.xlarge", "g7e.2xlarge"]) {
            assert!(allowlist.covers(instance_type), "{instance_type}");
        }
        for instance_type in ["m5.large", "g6.xlarge", "g5.48xlarge", "i4i.large", ""] {
            assert!(!allowlist.covers(instance_type), "{instance_type}");
        }
    }

    #[test]
    fn names_with_commas_are_types_families_or_series() {
        let allowlist: Allowlist = "p5.48xlarge, G6e,hpc , p6, trn1.*,".parse().unwrap();
        for instance_type in ["p5.48xlarge", "g6e.xlarge", "hpc7a.96xlarge", "p6-b200.48xlarge", "trn1.2xlarge"] {
            assert!(allowlist.covers(instance_type), "{instance_type}");
        }
        for instance_type in ["p5.4xlarge", "g6.xlarge", "p6e-gb200.36xlarge", "trn1n.32xlarge", "m5.large"] {
            assert!(!allowlist.covers(instance_type), "{instance_type}");
        }
    }

    #[test]
    fn a_comma_within_a_regular_expression_makes_no_list() {
        assert!("^p[0-9]{1,2}".parse::<Allowlist>().unwrap().covers("p5.48xlarge"));
    }

    #[test]
    fn what_matches_no_known_type_is_named() {
        let known = ["p5.48xlarge", "m5.large"];
        for (text, unmatched) in [("p, m5, q5", &["q5"][..]), ("p5 m5", &["p5 m5"]), (Allowlist::DEFAULT, &[])] {
            assert_eq!(text.parse::<Allowlist>().unwrap().unmatched_parts(&known), unmatched);
        }
    }
}
