//! The controllers by name, and the rules of `--controllers`.

use std::collections::BTreeSet;

use anyhow::bail;
use strum::IntoEnumIterator;

use crate::model::aws_error::Action;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
pub enum Controller {
    #[strum(serialize = "cloud-node-controller")]
    CloudNode,
    #[strum(serialize = "cloud-node-lifecycle-controller")]
    Lifecycle,
    #[strum(serialize = "node-topology-controller")]
    Topology,
    #[strum(serialize = "node-route-controller")]
    Route,
    #[strum(serialize = "node-ipam-controller")]
    Ipam,
    #[strum(serialize = "tagging")]
    Tagging,
}

impl Controller {
    pub fn alias(self) -> &'static str {
        match self {
            Self::CloudNode => "cloud-node",
            Self::Lifecycle => "cloud-node-lifecycle",
            Self::Topology => "node-topology",
            Self::Route => "route",
            Self::Ipam => "nodeipam",
            Self::Tagging => "tagging",
        }
    }

    /// Whom it writes as under `--use-service-account-credentials`.
    pub fn service_account(self) -> &'static str {
        match self {
            Self::Route => "route-controller",
            Self::Tagging => "tagging-controller",
            _ => "node-controller",
        }
    }

    pub fn ec2_actions(self) -> &'static [Action] {
        use Action::*;
        match self {
            Self::CloudNode | Self::Topology => {
                &[DescribeInstances, DescribeInstanceTopology, DescribeAvailabilityZones]
            }
            Self::Lifecycle => &[DescribeInstances],
            Self::Route => &[
                DescribeInstances,
                DescribeRouteTables,
                CreateRoute,
                DeleteRoute,
                ModifyInstanceAttribute,
                ModifyNetworkInterfaceAttribute,
            ],
            Self::Ipam => &[],
            Self::Tagging => &[CreateTags, DeleteTags],
        }
    }

    fn is_called(self, name: &str) -> bool {
        name == self.alias() || name == self.to_string()
    }
}

#[derive(Debug, Default)]
pub struct Selection {
    pub enabled: BTreeSet<Controller>,
    /// Those enabled by name, and not merely by `*`.
    pub named: BTreeSet<Controller>,
}

/// The first entry that names a controller decides; `*` covers those that no entry names.
pub fn select<'a>(entries: impl Iterator<Item = &'a str> + Clone) -> anyhow::Result<Selection> {
    let star = entries.clone().any(|entry| entry == "*");
    let entries = entries
        .filter(|&entry| entry != "*")
        .map(|entry| entry.strip_prefix('-').map_or((entry, true), |name| (name, false)));
    let is_service = |name: &str| matches!(name, "service" | "service-lb-controller");
    if entries.clone().find(|&(name, _)| is_service(name)).is_some_and(|(_, on)| on) {
        bail!(
            "--controllers: aws-ccm has no service-lb-controller; see \"Service load balancers\" in docs/migration.md"
        );
    }
    let is_known = |name: &str| is_service(name) || Controller::iter().any(|controller| controller.is_called(name));
    if let Some((name, _)) = entries.clone().find(|&(name, _)| !is_known(name)) {
        let names: Vec<_> = Controller::iter().map(|controller| controller.to_string()).collect();
        bail!("--controllers: {name:?} is unknown; use *, or any of {}", names.join(", "));
    }
    let mut selection = Selection::default();
    for controller in Controller::iter() {
        let wish = entries.clone().find(|&(name, _)| controller.is_called(name)).map(|(_, on)| on);
        if wish.unwrap_or(star && !matches!(controller, Controller::Ipam | Controller::Tagging)) {
            selection.enabled.insert(controller);
        }
        if wish == Some(true) {
            selection.named.insert(controller);
        }
    }
    Ok(selection)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enabled(list: &str) -> Result<String, String> {
        let selection = select(list.split(',')).map_err(|error| error.to_string())?;
        Ok(selection.enabled.iter().map(|controller| controller.alias()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_first_mention_decides() {
        assert_eq!(enabled("*,-service").unwrap(), "cloud-node cloud-node-lifecycle node-topology route");
        assert_eq!(enabled("route,-node-route-controller").unwrap(), "route");
        assert_eq!(
            enabled("-cloud-node,cloud-node,-route,tagging,*").unwrap(),
            "cloud-node-lifecycle node-topology tagging"
        );
        assert_eq!(enabled("-route").unwrap(), "");
    }

    #[test]
    fn load_balancers_and_unknown_names_are_refused() {
        assert!(enabled("*,service").unwrap_err().contains("docs/migration.md"));
        assert!(enabled("*,-Route").unwrap_err().contains("\"Route\" is unknown"));
    }

    #[test]
    fn each_iam_policy_allows_just_what_its_controller_calls() {
        for controller in Controller::iter().filter(|controller| !controller.ec2_actions().is_empty()) {
            let path = format!("{}/config/iam/{controller}.json", env!("CARGO_MANIFEST_DIR"));
            let policy: serde_json::Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
            let needed: Vec<_> = controller.ec2_actions().iter().map(|action| format!("ec2:{action}")).collect();
            assert_eq!(policy["Statement"][0]["Action"], serde_json::json!(needed), "{controller}");
        }
    }
}
