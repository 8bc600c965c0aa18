//! Who has the better claim to an instance that a search has found.

use std::{net::IpAddr, sync::Arc};

use crate::model::{
    ids::{InstanceId, NodeName},
    instance::Instance,
    lookup::Query,
    node::Node,
};

/// What a Node says of its machine: its instance or, until it has a providerID, its node IP.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Instance(InstanceId),
    Ip(IpAddr),
}

impl Claim {
    pub fn of(node: &Node) -> Option<Self> {
        if let Some(instance) = node.instance_id() {
            return Some(Self::Instance(instance.clone()));
        }
        if !node.is_ours() || node.provider.is_some() {
            return None;
        }
        node.first_node_ip().map(Self::Ip)
    }
}

/// The Node that has a better claim to `instance` than `node`, if there is one.
///
/// Anybody can give a node IP. So a match by that alone yields to a Node whose providerID names the instance, and to
/// an older Node that gives the same IP.
pub fn rival(
    node: &Node,
    instance: &Instance,
    oldest_claimant: impl Fn(Claim) -> Option<Arc<Node>>,
) -> Option<NodeName> {
    let Some(Query::Search(search)) = node.query() else { return None };
    if search.matches_name(instance) {
        return None;
    }
    let ip = search.ip?;
    let owner = oldest_claimant(Claim::Instance(instance.id.clone())).or_else(|| oldest_claimant(Claim::Ip(ip)))?;
    (owner.name != node.name).then(|| owner.name.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{model::node::NODE_IP_ANNOTATION, testing};

    /// A Node that gives the IP of instance 1.
    fn node(name: &str, year: u32, provider_id: &str) -> Arc<Node> {
        let metadata = json!({
            "name": name,
            "creationTimestamp": format!("{year}-01-01T00:00:00Z"),
            "annotations": { NODE_IP_ANNOTATION: "10.0.0.1" },
        });
        Arc::new(testing::node(&json!({ "metadata": metadata, "spec": { "providerID": provider_id } })))
    }

    fn rival_of(name: &str, other: Arc<Node>) -> Option<String> {
        let all = [node(name, 2020, ""), other];
        let oldest_claimant = |claim| {
            let claimants = all.iter().filter(|node| Claim::of(node).as_ref() == Some(&claim));
            claimants.min_by_key(|node| node.created).cloned()
        };
        rival(&all[0], &testing::instance(1), oldest_claimant).map(|name| name.to_string())
    }

    #[test]
    fn a_match_by_ip_alone_yields_to_a_provider_id_and_to_an_older_node() {
        assert_eq!(rival_of("custom", node("holder", 2021, &testing::instance(1).id)).unwrap(), "holder");
        assert_eq!(rival_of("custom", node("older", 2019, "")).unwrap(), "older");
        assert_eq!(rival_of("custom", node("newer", 2021, "")), None);
        assert_eq!(rival_of("custom", node("elsewhere", 2019, &testing::instance(2).id)), None);
    }

    #[test]
    fn a_match_by_name_yields_to_nobody() {
        assert_eq!(rival_of("ip-10-0-0-1", node("older", 2019, "")), None);
    }
}
