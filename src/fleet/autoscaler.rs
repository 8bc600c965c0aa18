//! The flags that Cluster Autoscaler needs beside aws-ccm.
//!
//! The autoscaler copies one Node of each group as a template for the group's next Nodes. With
//! `--balance-similar-node-groups` it spreads a scale-up only over groups whose templates have equal labels, and our
//! labels differ from Node to Node. A taint on the copied Node makes it believe that every new Node of the group would
//! have that taint.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Container;

use crate::{model::label::Label, text};

const PROGRAM: &str = "cluster-autoscaler";

/// The command line of one Cluster Autoscaler, word by word.
#[derive(Debug)]
pub struct Autoscaler(Vec<String>);

impl Autoscaler {
    /// Recognizes the autoscaler by the name of the container's image or program.
    pub fn in_container(container: &Container) -> Option<Self> {
        let parts = container.command.iter().chain(&container.args).flatten();
        // A shell's script has all the words in one argument.
        let words = parts.flat_map(|part| part.split_whitespace()).map(|word| word.replace(['"', '\''], ""));
        let words: Vec<String> = words.collect();
        let repository = container.image.as_deref().unwrap_or_default().rsplit('/').next()?.split([':', '@']).next()?;
        let is_the_program = |word: &String| word.rsplit('/').next() == Some(PROGRAM);
        (repository.ends_with(PROGRAM) || words.first().is_some_and(is_the_program)).then_some(Self(words))
    }

    /// The flags that the autoscaler lacks, if Nodes can have these `labels` and `taints` of ours.
    pub fn lacking_flags(&self, labels: &BTreeSet<Label>, taints: &BTreeSet<&str>) -> Vec<String> {
        let mut needed: Vec<(&str, String)> = taints.iter().map(|&key| ("status-taint", key.into())).collect();
        // With `--balancing-label` it compares just the labels given there, and refuses `--balancing-ignore-label`.
        if self.balances_groups() && self.values_of("balancing-label").next().is_none() {
            let differing = labels.iter().filter(|&&label| sets_like_groups_apart(label));
            needed.extend(differing.map(|label| ("balancing-ignore-label", label.to_string())));
        }
        needed.retain(|(flag, value)| !self.values_of(flag).any(|given| given == value));
        needed.iter().map(|(flag, value)| format!("--{flag}={value}")).collect()
    }

    fn balances_groups(&self) -> bool {
        let mut uses = self.0.iter().filter_map(|word| word.strip_prefix("--balance-similar-node-groups"));
        uses.next_back()
            .is_some_and(|rest| rest.strip_prefix('=').is_none_or(|value| text::boolean(value) == Some(true)))
    }

    /// The values of a flag that can be repeated, as `--flag=value` or as `--flag value`.
    fn values_of(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| {
            match word.strip_prefix("--")?.strip_prefix(flag)? {
                "" => self.0.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }
}

/// Whether we write the label, and it can differ between the templates of groups that are alike. A template of a group
/// without Nodes lacks it altogether. The autoscaler itself ignores the standard labels for the zone and the region.
fn sets_like_groups_apart(label: Label) -> bool {
    use Label::*;
    match label {
        ZoneId | Layer(_) | CapacityBlock | PlacementGroup | Partition | Vpc => true,
        AvailableUntil | CapacityType | Reservation | TagMarker => true,
        InstanceType | BetaInstanceType | Zone | BetaZone | Region | BetaRegion | GpuClique | UltraServer => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lacking(image: &str, command: &[&str]) -> Option<String> {
        let command = Some(command.iter().map(|&word| word.into()).collect());
        let autoscaler =
            Autoscaler::in_container(&Container { image: Some(image.into()), command, ..Default::default() })?;
        let labels = [Label::Zone, Label::ZoneId].into();
        Some(autoscaler.lacking_flags(&labels, &["a/impaired"].into()).join(" "))
    }

    #[test]
    fn only_an_autoscaler_that_balances_by_all_labels_must_ignore_ours() {
        const TAINT: &str = "--status-taint=a/impaired";
        const LABEL: &str = "--balancing-ignore-label=topology.k8s.aws/zone-id";
        const BALANCE: &str = "--balance-similar-node-groups";
        for (flags, expected) in [
            (&[][..], TAINT),
            (&[BALANCE, TAINT], LABEL),
            (&["--balance-similar-node-groups=True", "--status-taint", "a/impaired"], LABEL),
            (&[BALANCE, "--balance-similar-node-groups=false", TAINT], ""),
            (&[BALANCE, "--balancing-label=pool", TAINT], ""),
            (&[BALANCE, LABEL, "--status-taint=a/impaired-too"], TAINT),
            (
                &["sh", "-c", "/cluster-autoscaler --balance-similar-node-groups \\\n --status-taint='a/impaired'"],
                LABEL,
            ),
        ] {
            assert_eq!(
                lacking("example.com/cluster-autoscaler:v1.35.0", flags).as_deref(),
                Some(expected),
                "{flags:?}"
            );
        }
    }

    #[test]
    fn an_autoscaler_is_known_by_its_image_or_its_program() {
        assert!(lacking("example.com:5000/mirror@sha256:0123", &["./cluster-autoscaler"]).is_some());
        assert!(lacking("example.com/cluster-autoscaler-operator:v4", &["manager"]).is_none());
    }
}
