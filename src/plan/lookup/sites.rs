//! One finding from those of all the sites that a Node could be in.
//!
//! Take the Node `ip-10-0-0-5.eu-west-1.compute.internal`, which has no providerID. Oregon answers first, with its own
//! `ip-10-0-0-5`. That is only a shortened match, so the Node waits for Ireland. Ireland has the whole name, and wins.

use std::cmp::Reverse;

use tokio::time::Instant;

use crate::{
    model::{
        ids::SiteName,
        lookup::{Absence, Answer, Finding, Lookup},
        problem::{Problem, Reason},
        search::MatchQuality,
    },
    timing,
};

/// What one site has said about a Node's instance.
#[derive(Clone, Debug)]
pub struct SiteLookup<'a> {
    pub name: &'a SiteName,
    pub lookup: Lookup<Finding>,
    /// A `[Site]`'s role names its account, so its credentials cannot be for the wrong one, and it needs no witness.
    pub names_its_account: bool,
    /// Whether the Node is searched for by a name that EC2 gives in this site's region.
    pub has_the_domain: bool,
}

/// What all the sites have said together.
pub struct Merged {
    /// The index of the site that has the instance, once that is certain.
    pub owner: Option<usize>,
    pub lookup: Lookup<Finding>,
}

impl SiteLookup<'_> {
    /// The site's run of misses, in which a role of its own counts as a witness.
    pub fn absence(&self) -> Option<Absence> {
        let absence = self.lookup.absence()?;
        Some(Absence { witnessed: absence.witnessed || self.names_its_account, ..absence })
    }

    fn finding(&self) -> Option<&Finding> {
        Some(&self.lookup.answer.as_ref()?.value)
    }

    fn quality(&self) -> Option<MatchQuality> {
        match self.finding()? {
            Finding::Found { quality, .. } | Finding::Doubtful { quality, .. } => Some(*quality),
            Finding::Missing(_) => None,
        }
    }

    /// Whether the site's miss proves nothing. Its listings may lag, its credentials may lead to another account, or
    /// the instance may have been there and be gone. Only a kubelet that reports after the right account has long
    /// missed the instance shows that the machine is somewhere else.
    fn may_have_had_it(&self, kubelet_reports: bool) -> bool {
        let Some((answer, absence)) = self.lookup.answer.as_ref().zip(self.absence()) else { return false };
        let has_long_missed_it = absence.length(absence.since, answer.at) >= timing::NEW_INSTANCE_LAG;
        !(absence.witnessed && has_long_missed_it && kubelet_reports)
    }
}

/// The site with the best match has the instance. Without any match it is missing, but only as surely, and only for as
/// long, as it is in each of the sites.
///
/// `kubelet_reports` says whether there is a live machine behind the Node.
pub fn merge(sites: &[SiteLookup<'_>], kubelet_reports: bool, now: Instant) -> Merged {
    let matches = sites.iter().enumerate().filter_map(|(index, site)| Some((index, site.quality()?)));
    let finding = match matches.min_by_key(|&(_, quality)| Reverse(quality)) {
        None => sites.iter().map(SiteLookup::absence).reduce(weaker_absence).flatten().map(Finding::Missing),
        Some((best, quality)) => match objection(&sites[best], quality, sites, kubelet_reports, now) {
            None => return Merged { owner: Some(best), lookup: sites[best].lookup.clone() },
            Some(Objection::Awaited) => None,
            Some(Objection::Doubt(problem)) => Some(Finding::Doubtful { problem, quality }),
        },
    };
    // The finding is only as fresh as the oldest of the answers that it rests on.
    let at = sites.iter().filter_map(|site| Some(site.lookup.answer.as_ref()?.at)).min();
    let answer = at.zip(finding).map(|(at, value)| Answer { at, value });
    let failure = sites.iter().find_map(|site| site.lookup.failure.clone());
    Merged { owner: None, lookup: Lookup { answer, failure } }
}

/// Why the best match so far is not taken.
enum Objection {
    /// Another site may yet answer with a match that is as good.
    Awaited,
    Doubt(Problem),
}

fn objection(
    best: &SiteLookup<'_>,
    quality: MatchQuality,
    sites: &[SiteLookup<'_>],
    kubelet_reports: bool,
    now: Instant,
) -> Option<Objection> {
    let (instance, since) = match best.finding()? {
        Finding::Found { instance, since, .. } => (instance, *since),
        Finding::Doubtful { problem: Problem { reason, message }, .. } => {
            let message = format!("In the site {}: {message}", best.name);
            return Some(Objection::Doubt(Problem::new(*reason, message)));
        }
        Finding::Missing(_) => return None,
    };
    if quality.has_id {
        return None;
    }

    // Two sites can be one account, if only one of them names its role.
    let has_another_instance = |site: &&SiteLookup<'_>| site.lookup.found().is_none_or(|other| other.id != instance.id);
    let others = || sites.iter().filter(has_another_instance);
    if let Some(tied) = others().find(|site| site.quality() == Some(quality)) {
        let message = format!(
            "Instances in the sites {} and {} match this Node equally well. Give the kubelet --provider-id.",
            best.name, tied.name
        );
        return Some(Objection::Doubt(Problem::new(Reason::InstanceAmbiguous, message)));
    }
    let mut silent = others().filter(|site| site.lookup.answer.is_none());
    if quality.has_whole_name {
        let may_tie = silent.any(|site| site.has_the_domain) && now < since + timing::WHOLE_NAME_WAIT;
        return may_tie.then_some(Objection::Awaited);
    }
    if silent.next().is_some() {
        return Some(Objection::Awaited);
    }
    let named = others().find(|site| site.has_the_domain && site.may_have_had_it(kubelet_reports))?;
    let message = format!(
        "The Node's name points to the site {}, which does not list it, and {} in the site {} matches only in part. \
         Wait a few minutes, or give the kubelet --provider-id. If the machine is gone, delete the Node.",
        named.name, instance.id, best.name
    );
    Some(Objection::Doubt(Problem::new(Reason::InstanceAmbiguous, message)))
}

/// What two sites' misses prove together. It is nothing unless both have missed.
fn weaker_absence(first: Option<Absence>, second: Option<Absence>) -> Option<Absence> {
    let (first, second) = first.zip(second)?;
    Some(Absence {
        since: first.since.max(second.since),
        unchecked: first.unchecked.max(second.unchecked),
        witnessed: first.witnessed && second.witnessed,
        is_repeated: first.is_repeated && second.is_repeated,
        follows_termination: first.follows_termination || second.follows_termination,
    })
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use super::*;
    use crate::{
        model::{action::Action, aws_error::AwsError, lookup::LookupFailure},
        testing,
    };

    /// What comes of two sites' answers, each given in words.
    fn outcome(home: &str, other: &str) -> String {
        let start = Instant::now();
        let at = start + Duration::from_secs(400);
        let names: [SiteName; 2] = ["home".into(), "other".into()];
        let site = |number: usize, says: &str| {
            let has = |word| says.split(' ').any(|said| said == word);
            let since = at - Duration::from_secs(if has("lately") { 1 } else { 400 });
            let quality = MatchQuality {
                has_id: has("id"),
                has_whole_name: has("exact"),
                has_host_name: has("exact") || has("short"),
                has_ip: has("ip"),
            };
            let value = if has("ambiguous") || has("untagged") {
                Some(Finding::Doubtful { problem: Problem::new(Reason::InstanceAmbiguous, "Two match."), quality })
            } else if has("missed") {
                let witnessed = has("witness");
                Some(Finding::Missing(Absence {
                    since,
                    unchecked: Duration::ZERO,
                    witnessed,
                    is_repeated: true,
                    follows_termination: false,
                }))
            } else {
                let instance = Arc::new(testing::instance(if has("same") { 0 } else { number }));
                (quality != MatchQuality::default()).then_some(Finding::Found { instance, since, quality })
            };
            let error = Arc::new(AwsError::new(Action::DescribeInstances, "Timeout", ""));
            let lookup = Lookup {
                answer: value.map(|value| Answer { at, value }),
                failure: has("failing").then_some(LookupFailure { error, since: at }),
            };
            SiteLookup { name: &names[number], lookup, names_its_account: has("role"), has_the_domain: has("domain") }
        };
        let Merged { owner, lookup } = merge(&[site(0, home), site(1, other)], !other.contains("kubelet-down"), at);
        match (owner, lookup.answer.map(|answer| answer.value), lookup.failure) {
            (Some(owner), ..) => names[owner].to_string(),
            (_, _, Some(_)) => "failing".into(),
            (_, Some(Finding::Missing(absence)), _) => {
                let proof = if absence.witnessed { "gone" } else { "unproven" };
                format!("{proof} for {}", absence.length(start, at).as_secs())
            }
            (_, Some(Finding::Doubtful { problem, .. }), _) => problem.message,
            _ => "open".into(),
        }
    }

    #[test]
    fn an_instance_is_missing_only_if_every_site_misses_it_with_proof_of_its_account() {
        for (home, other, expected) in [
            ("failing", "id", "other"),
            ("missed witness", "failing", "failing"),
            ("missed witness", "silent", "open"),
            ("missed witness", "missed witness failing", "failing"),
            ("missed witness", "missed", "unproven for 400"),
            ("missed", "missed role", "unproven for 400"),
            ("missed witness", "missed role", "gone for 400"),
            ("missed witness", "missed role lately", "gone for 1"),
        ] {
            assert_eq!(outcome(home, other), expected, "{home}, and {other}");
        }
    }

    #[test]
    fn the_best_match_of_any_site_wins_and_a_lesser_one_waits_for_every_site() {
        for (home, other, expected) in [
            ("short ip", "exact", "other"),
            ("ip", "short", "other"),
            ("short", "short ip", "other"),
            ("untagged", "ip", "other"),
            ("short", "missed", "home"),
            ("short", "silent", "open"),
            ("ip", "failing", "failing"),
            ("exact lately", "failing", "home"),
            ("exact lately", "silent domain", "open"),
            ("exact", "silent domain", "home"),
            ("exact", "exact same", "home"),
            ("short", "missed witness domain", "home"),
            ("short", "missed role domain", "home"),
        ] {
            assert_eq!(outcome(home, other), expected, "{home}, and {other}");
        }
    }

    #[test]
    fn a_doubt_names_its_sites() {
        for (home, other, expected) in [
            ("exact", "exact", "Instances in the sites home and other match"),
            ("short", "short ambiguous", "Instances in the sites home and other match"),
            ("short", "exact ambiguous", "In the site other: Two match."),
            ("short", "missed domain", "The Node's name points to the site other"),
            ("short", "missed witness domain kubelet-down", "The Node's name points to the site other"),
            ("short", "missed witness domain lately", "The Node's name points to the site other"),
        ] {
            let message = outcome(home, other);
            assert!(message.starts_with(expected), "{home}, and {other}, gave {message}");
        }
    }
}
