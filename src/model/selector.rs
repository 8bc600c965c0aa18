//! Label selectors in kubectl's syntax.
//!
//! `--node-selector` is applied by us and not by the API server: pod CIDRs and routes must take every Node into
//! account, and a Node that leaves the selection must not look deleted.

use std::{collections::BTreeMap, str::FromStr, sync::LazyLock};

use regex::Regex;
use serde::Serialize;

use super::label::is_legal_value;

/// A label selector in the syntax of kubectl's `-l`.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    text: String,
    requirements: Vec<Requirement>,
}

/// One term, in the shape that a node affinity has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

/// How a requirement compares a label's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// Why a text is no selector.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a requirement such as key=value, key!=value, key in (a,b), key notin (a,b), key>1, key or !key")]
pub struct InvalidSelector(String);

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements.iter().all(|requirement| requirement.matches(labels.get(&requirement.key)))
    }

    /// The selector as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }
}

impl FromStr for Selector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let parse = |term: &str| Requirement::parse(term.trim()).ok_or_else(|| InvalidSelector(term.into()));
        Ok(Self { text: text.into(), requirements: terms.map(parse).collect::<Result<_, _>>()? })
    }
}

impl Requirement {
    pub fn new(
        key: impl Into<String>,
        operator: Operator,
        values: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { key: key.into(), operator, values: values.into_iter().map(Into::into).collect() }
    }

    fn parse(term: &str) -> Option<Self> {
        static TERM: LazyLock<Option<Regex>> = LazyLock::new(|| {
            Regex::new(r"^(!?) *([A-Za-z0-9][A-Za-z0-9._/-]*)(?: *(==?|!=|<|>)(.*)| +(in|notin) *\((.*)\))?$").ok()
        });
        let parts = TERM.as_ref()?.captures(term)?;
        let part = |index: usize| parts.get(index).map_or("", |part| part.as_str());
        let value = part(4).trim();
        let set: Vec<&str> = part(6).split(',').map(str::trim).collect();
        let (operator, values) = match (part(1), part(3), part(5)) {
            ("", "", "") => (Operator::Exists, Vec::new()),
            ("!", "", "") => (Operator::DoesNotExist, Vec::new()),
            ("", "=" | "==", _) => (Operator::In, vec![value]),
            ("", "!=", _) => (Operator::NotIn, vec![value]),
            ("", ">", _) if value.parse::<i64>().is_ok() => (Operator::Gt, vec![value]),
            ("", "<", _) if value.parse::<i64>().is_ok() => (Operator::Lt, vec![value]),
            ("", _, "in") => (Operator::In, set),
            ("", _, "notin") => (Operator::NotIn, set),
            _ => return None,
        };
        values.iter().all(|value| is_legal_value(value)).then(|| Self::new(part(2), operator, values))
    }

    fn matches(&self, label: Option<&String>) -> bool {
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(label).zip(number(self.values.first()));
        match self.operator {
            Operator::In => label.is_some_and(|label| self.values.contains(label)),
            Operator::NotIn => label.is_none_or(|label| !self.values.contains(label)),
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
            Operator::Gt => numbers.is_some_and(|(label, bound)| label > bound),
            Operator::Lt => numbers.is_some_and(|(label, bound)| label < bound),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_as_kubectl_does() {
        let labels = BTreeMap::from([
            ("pool".into(), "gpu".into()),
            ("example.com/team".into(), "ml".into()),
            ("size".into(), "8".into()),
        ]);
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in
            ["", "pool", "!spot", "pool = gpu", "pool==gpu,example.com/team in (a, ml)", "spot notin (a)", "size>7"]
        {
            assert!(selects(text), "{text}");
        }
        for text in [
            "spot",
            "!pool",
            "pool!=gpu",
            "pool=",
            "pool in (a,b),example.com/team",
            "pool notin (gpu)",
            "size<8",
            "pool>1",
        ] {
            assert!(!selects(text), "{text}");
        }
        for text in ["=gpu", "pool in (a", "pool=a b", "!pool=gpu", "pool,", "pool>a"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
