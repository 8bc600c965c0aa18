//! Which instance tags become Node labels, and which of a Node's labels came from tags.
//!
//! Whoever may tag an instance can steer pods with such a label. So no tag sets a key that Kubernetes, AWS or Karpenter
//! gives a meaning to, with two exceptions: a role other than the control plane's, and a key under
//! `node-restriction.kubernetes.io/` that the operator has named in full.

use std::{collections::BTreeMap, fmt, sync::Arc};

use anyhow::{bail, ensure};
use internment::ArcIntern;

use super::{
    ids::CommonText,
    label::{self, Label},
};

/// The annotation that lists the labels which we have copied from tags, as a [`LabelList`].
pub const RECORD_ANNOTATION: &str = "aws-ccm.k8s.aws/tag-labels";
/// The prefix by which Cluster Autoscaler reads a tag as a label of the group's future Nodes.
const TEMPLATE_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/label/";
const RESERVED_DOMAINS: [&str; 4] = ["kubernetes.io", "k8s.io", "k8s.aws", "karpenter.sh"];
const ROLE_PREFIX: &str = "node-role.kubernetes.io/";
const CONTROL_PLANE_ROLES: [&str; 2] = ["control-plane", "master"];
const RESTRICTED_PREFIX: &str = "node-restriction.kubernetes.io/";

/// The label keys of `--tag-labels`. One that ends in `*` stands for all keys that begin with the rest.
#[derive(Clone, Debug, Default)]
pub struct TagLabelKeys(Arc<[String]>);

/// The labels that an instance's tags ask for, by their keys. A value may be one that no label can hold.
pub type WantedLabels = ArcIntern<Vec<(CommonText, CommonText)>>;

/// Labels as one text, such as `pool=a,team=ml`. All Nodes with the same labels share one copy of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelList(CommonText);

/// What one Node has of the labels that tags can set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagLabels {
    /// The Node's labels that `--tag-labels` covers or that are on record, whoever has written them.
    pub present: LabelList,
    /// The labels that we have written, according to the [`RECORD_ANNOTATION`].
    pub recorded: LabelList,
}

impl TagLabelKeys {
    /// Reads the flag's patterns, and refuses one that could never set a label.
    pub fn parse(patterns: &[&str]) -> anyhow::Result<Self> {
        let keys = Self(patterns.iter().map(|&pattern| pattern.into()).collect());
        for pattern in patterns {
            if let Some(key) = pattern.strip_prefix(TEMPLATE_PREFIX) {
                bail!("{pattern:?} is a tag's key; give the label's key {key:?}, which covers that tag too");
            }
            // One key that a pattern stands for shows whether it can set any.
            let example = pattern.strip_suffix('*').map_or(pattern.to_string(), |prefix| format!("{prefix}x"));
            ensure!(
                label::is_legal_key(&example),
                "{pattern:?} is no label key; use one such as team or example.com/*"
            );
            ensure!(
                keys.covers(&example) && keys.may_set(&example),
                "no tag may set {pattern:?}; use a key of your own domain, a role other than the control plane's, \
                 or the full name of a key under {RESTRICTED_PREFIX}"
            );
        }
        Ok(keys)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names_in_full(&self, key: &str) -> bool {
        self.0.iter().any(|pattern| pattern == key)
    }

    /// Whether a pattern stands for the label key. No pattern stands for a reserved key.
    pub fn covers(&self, key: &str) -> bool {
        let has_prefix = |pattern: &String| pattern.strip_suffix('*').is_some_and(|prefix| key.starts_with(prefix));
        (self.names_in_full(key) || self.0.iter().any(has_prefix)) && label::is_legal_key(key) && !is_reserved(key)
    }

    /// Whether a tag may set a label key that is covered.
    pub fn may_set(&self, key: &str) -> bool {
        !is_control_plane_role(key) && (!key.starts_with(RESTRICTED_PREFIX) || self.names_in_full(key))
    }

    pub fn wants_tag(&self, tag_key: &str) -> bool {
        self.covers(tag_key.strip_prefix(TEMPLATE_PREFIX).unwrap_or(tag_key))
    }

    /// The labels that these tags ask for. Cluster Autoscaler's form of a key wins over the plain one.
    pub fn select<'a>(&self, tags: impl IntoIterator<Item = (&'a str, &'a str)>) -> WantedLabels {
        let mut wanted = BTreeMap::new();
        for (tag_key, value) in tags.into_iter().filter(|(tag_key, _)| self.wants_tag(tag_key)) {
            match tag_key.strip_prefix(TEMPLATE_PREFIX) {
                Some(key) => _ = wanted.insert(key, value),
                None => _ = wanted.entry(tag_key).or_insert(value),
            }
        }
        ArcIntern::new(wanted.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

/// Whether the key is one that we read ourselves, or is in a reserved domain and is neither a role nor restricted.
fn is_reserved(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_within = |reserved| domain.strip_suffix(reserved).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let is_an_exception = key.starts_with(ROLE_PREFIX) || key.starts_with(RESTRICTED_PREFIX);
    (RESERVED_DOMAINS.into_iter().any(is_within) && !is_an_exception) || Label::from_key(key).is_some()
}

fn is_control_plane_role(key: &str) -> bool {
    let role = key.strip_prefix(ROLE_PREFIX).unwrap_or_default();
    CONTROL_PLANE_ROLES.iter().any(|forbidden| role.eq_ignore_ascii_case(forbidden))
}

impl LabelList {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|pair| pair.split_once('='))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(other, _)| *other == key).map(|(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for LabelList {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(labels: I) -> Self {
        let pairs: Vec<String> = labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect();
        Self(pairs.join(",").into())
    }
}

impl fmt::Display for LabelList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl TagLabels {
    /// Reads the labels from tags out of a Node's `labels` and its [`RECORD_ANNOTATION`].
    pub fn of(labels: &BTreeMap<String, String>, record: Option<&str>, keys: &TagLabelKeys) -> Self {
        if record.is_none() && keys.is_empty() {
            return Self::default();
        }
        let recorded = LabelList(record.unwrap_or_default().into());
        let all = labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let present = all.filter(|(key, _)| keys.covers(key) || recorded.get(key).is_some()).collect();
        Self { present, recorded }
    }

    /// The labels that still have the value which we wrote. A kubelet can edit the record, so a key that no tag can
    /// have set is never among them.
    pub fn ours(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_ours = |&(key, value): &(&str, &str)| {
            self.recorded.get(key) == Some(value) && !is_reserved(key) && !is_control_plane_role(key)
        };
        self.present.iter().filter(is_ours)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sets(patterns: &[&str], key: &str) -> bool {
        let keys = TagLabelKeys::parse(patterns).unwrap();
        keys.covers(key) && keys.may_set(key)
    }

    #[test]
    fn no_wildcard_sets_a_key_that_others_give_a_meaning_to() {
        for key in [
            "node-role.kubernetes.io/control-plane",
            "node-role.kubernetes.io/Master",
            "x.node-role.kubernetes.io/gpu",
            "node-restriction.kubernetes.io/trusted",
            "kubernetes.io/hostname",
            "node.kubernetes.io/exclude-from-external-load-balancers",
            "Kubernetes.io/hostname",
            "k8s.io/cloud-provider-aws",
            "topology.k8s.aws/network-node-layer-1",
            "karpenter.k8s.aws/instance-size",
            "karpenter.sh/nodepool",
            "nvidia.com/gpu.clique",
            "aws:autoscaling:groupName",
            "example.com/a/b",
        ] {
            assert!(!sets(&["*", "node-*", "node-role.kubernetes.io/*"], key), "{key}");
        }
        for key in ["team", "node-role.kubernetes.io/gpu", "cluster.x-k8s.io/pool", "notkubernetes.io/a"] {
            assert!(sets(&["*"], key), "{key}");
        }
        assert!(sets(&["node-restriction.kubernetes.io/trusted"], "node-restriction.kubernetes.io/trusted"));
        assert!(!sets(&["team"], "teams"));
    }

    #[test]
    fn a_pattern_that_could_set_nothing_is_refused() {
        for (pattern, words) in [
            ("node-role.kubernetes.io/master", "no tag may set"),
            ("node-restriction.kubernetes.io/*", "no tag may set"),
            ("topology.kubernetes.io/*", "no tag may set"),
            ("te*am", "no label key"),
            ("two words", "no label key"),
            ("k8s.io/cluster-autoscaler/node-template/label/team", "label's key \"team\""),
        ] {
            let error = TagLabelKeys::parse(&[pattern]).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn the_autoscalers_form_of_a_tag_wins_in_either_order() {
        let keys = TagLabelKeys::parse(&["team"]).unwrap();
        let template = format!("{TEMPLATE_PREFIX}team");
        let mut tags = [("team", "plain"), ("Name", "other"), (&template, "template")];
        for _ in 0..2 {
            assert_eq!(*keys.select(tags), [("team".into(), "template".into())]);
            tags.reverse();
        }
    }
}
