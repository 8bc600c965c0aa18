//! Label selectors in kubectl's syntax.
//!
//! `--node-selector` is applied by us and not by the API server: pod CIDRs and routes must take every Node into
//! account, and a Node that leaves the selection must not look deleted.

use std::{collections::BTreeMap, str::FromStr, sync::LazyLock};

use kube::core::{Expression, SelectorExt};
use regex::Regex;

use super::label::is_legal_value;

#[derive(Clone, Debug, Default)]
pub struct Selector(kube::core::Selector);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a requirement such as key=value, key!=value, key in (a,b), key notin (a,b), key or !key")]
pub struct InvalidSelector(String);

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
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
        let parse = |term: &str| expression(term.trim()).ok_or_else(|| InvalidSelector(term.into()));
        terms.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn expression(term: &str) -> Option<Expression> {
    static TERM: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^(!?) *([A-Za-z0-9][A-Za-z0-9._/-]*)(?: *(==?|!=)(.*)| +(in|notin) *\((.*)\))?$").ok()
    });
    let parts = TERM.as_ref()?.captures(term)?;
    let part = |index: usize| parts.get(index).map_or("", |part| part.as_str());
    let value = |text: &str| is_legal_value(text.trim()).then(|| text.trim().to_owned());
    let set = || part(6).split(',').map(value).collect::<Option<_>>();
    let key = part(2).to_owned();
    Some(match (part(1), part(3), part(5)) {
        ("", "", "") => Expression::Exists(key),
        ("!", "", "") => Expression::DoesNotExist(key),
        ("", "=" | "==", _) => Expression::Equal(key, value(part(4))?),
        ("", "!=", _) => Expression::NotEqual(key, value(part(4))?),
        ("", _, "in") => Expression::In(key, set()?),
        ("", _, "notin") => Expression::NotIn(key, set()?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_as_kubectl_does() {
        let labels = BTreeMap::from([("pool".into(), "gpu".into()), ("example.com/team".into(), "ml".into())]);
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["", "pool", "!spot", "pool = gpu", "pool==gpu,example.com/team in (a, ml)", "spot notin (a)"] {
            assert!(selects(text), "{text}");
        }
        for text in ["spot", "!pool", "pool!=gpu", "pool=", "pool in (a,b),example.com/team", "pool notin (gpu)"] {
            assert!(!selects(text), "{text}");
        }
        for text in ["=gpu", "pool in (a", "pool=a b", "!pool=gpu", "pool,", "pool>1"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
