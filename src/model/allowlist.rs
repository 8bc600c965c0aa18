//! The instance types whose Nodes wait for a definitive answer about their topology.

use std::str::FromStr;

use regex::Regex;

#[derive(Clone, Debug)]
pub struct Allowlist(Regex);

#[derive(Debug, thiserror::Error)]
#[error("not a regular expression: {0}")]
pub struct InvalidAllowlist(String);

impl Allowlist {
    pub const DEFAULT: &str = r"^((hpc|trn|p|inf)[0-9]+[a-z]*(-[a-z0-9]+)?|g6e|g7e)\.[0-9a-z-]*$";

    pub fn covers(&self, kind: &str) -> bool {
        self.0.is_match(kind)
    }

    pub fn pattern(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for Allowlist {
    type Err = InvalidAllowlist;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        // The regex crate draws the error over several lines, of which the last says what is wrong.
        let last_line = |text: String| text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        Regex::new(pattern).map(Self).map_err(|error| InvalidAllowlist(last_line(error.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_allowlist_covers_the_accelerated_and_hpc_families() {
        let allowlist: Allowlist = Allowlist::DEFAULT.parse().unwrap();
        let covered = ["p5.48xlarge", "p6-b200.48xlarge", "p6e-gb200.36xlarge", "trn1n.32xlarge", "hpc7a.96xlarge"];
        for kind in covered.into_iter().chain(["inf2.xlarge", "g6e.xlarge", "g7e.2xlarge"]) {
            assert!(allowlist.covers(kind), "{kind}");
        }
        for kind in ["m5.large", "g6.xlarge", "g5.48xlarge", "i4i.large", ""] {
            assert!(!allowlist.covers(kind), "{kind}");
        }
    }
}
