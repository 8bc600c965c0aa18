//! One finding from those of all the sites that a Node could be in.

use std::time::Instant;

use crate::model::lookup::{Absence, Answer, Finding, Lookup};

/// What one site has said about a Node's instance.
#[derive(Clone, Debug)]
pub struct SiteLookup {
    pub lookup: Lookup<Finding>,
    /// A `[Site]`'s role names its account, so its credentials cannot be for the wrong one, and it needs no witness.
    pub names_its_account: bool,
}

/// The Node belongs to the first site that knows its instance. Once that site misses it, all are asked again.
pub fn owner(sites: &[SiteLookup]) -> Option<usize> {
    sites.iter().position(|site| site.lookup.found().is_some())
}

/// The instance is missing only as surely, and only for as long, as it is in each of the sites.
pub fn merge(sites: &[SiteLookup]) -> Lookup<Finding> {
    if let Some(owner) = owner(sites) {
        return sites[owner].lookup.clone();
    }
    let failure = sites.iter().find_map(|site| site.lookup.failure.clone());
    let answers = || sites.iter().filter_map(|site| site.lookup.answer.as_ref());
    if let Some(doubt) = answers().find(|answer| matches!(answer.value, Finding::Doubtful(_))) {
        return Lookup { answer: Some(doubt.clone()), failure };
    }

    let miss = |site: &SiteLookup| match site.lookup.answer {
        Some(Answer { at, value: Finding::Missing(absence) }) => {
            Some((at, Absence { witnessed: absence.witnessed || site.names_its_account, ..absence }))
        }
        _ => None,
    };
    let weaker = |(at, a): (Instant, Absence), (other_at, b): (Instant, Absence)| {
        (
            at.min(other_at),
            Absence {
                since: a.since.max(b.since),
                unchecked: a.unchecked.max(b.unchecked),
                witnessed: a.witnessed && b.witnessed,
            },
        )
    };
    let misses: Option<Vec<_>> = sites.iter().map(miss).collect();
    let weakest = misses.and_then(|misses| misses.into_iter().reduce(weaker));
    Lookup { answer: weakest.map(|(at, absence)| Answer { at, value: Finding::Missing(absence) }), failure }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use super::*;
    use crate::{
        model::{action::Action, aws_error::AwsError, lookup::Failure},
        testing,
    };

    #[test]
    fn an_instance_is_missing_only_if_every_site_misses_it_with_proof_of_its_account() {
        let start = Instant::now();
        let at = start + Duration::from_secs(100);
        let site = |says: &str| {
            let absence = |seconds| {
                Finding::Missing(Absence {
                    since: at - Duration::from_secs(seconds),
                    unchecked: Duration::ZERO,
                    witnessed: says.contains("witness"),
                })
            };
            let value = match says.split(' ').next() {
                Some("found") => Some(Finding::Found { instance: Arc::new(testing::instance(1)), since: at }),
                Some("missed") => Some(absence(if says.contains("lately") { 10 } else { 100 })),
                _ => None,
            };
            let failure =
                Failure { error: Arc::new(AwsError::new(Action::DescribeInstances, "Timeout", "")), since: at };
            let lookup = Lookup {
                answer: value.map(|value| Answer { at, value }),
                failure: says.contains("failing").then_some(failure),
            };
            SiteLookup { lookup, names_its_account: says.contains("role") }
        };
        for (home, other, expected) in [
            ("failing", "found", "found"),
            ("missed witness", "failing", "failing"),
            ("missed witness", "silent", "open"),
            ("missed witness", "missed witness failing", "failing"),
            ("missed witness", "missed", "unproven for 100"),
            ("missed", "missed role", "unproven for 100"),
            ("missed witness", "missed role", "gone for 100"),
            ("missed witness", "missed role lately", "gone for 10"),
        ] {
            let merged = merge(&[site(home), site(other)]);
            let outcome = match (merged.answer.map(|answer| answer.value), merged.failure) {
                (_, Some(_)) => "failing".into(),
                (Some(Finding::Missing(absence)), None) => format!(
                    "{} for {}",
                    if absence.witnessed { "gone" } else { "unproven" },
                    absence.length(start, at).as_secs()
                ),
                (Some(_), None) => "found".into(),
                (None, None) => "open".to_owned(),
            };
            assert_eq!(outcome, expected, "{home}, and {other}");
        }
    }
}
