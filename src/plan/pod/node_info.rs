//! The annotations that a pod gets from its Node's labels and conditions.

use crate::model::{label::Label, node::Node, pod::NodeInfo};

/// A fault that nobody can check stays in the list, since its going would tell a job that the Node has recovered.
pub fn of(node: &Node) -> NodeInfo {
    let has_a_place = node.has_layers() || node.label(Label::ZoneId).is_some();
    let faults = node.uncleared_fault_types();
    NodeInfo {
        path: has_a_place.then(|| Vec::from_iter(node.path()).join("/")),
        available_until: node.available_until().map(|date| date.as_second().to_string()),
        faults: (!faults.is_empty()).then(|| faults.join(",")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn what_a_node_does_not_have_is_absent() {
        assert_eq!(of(&testing::node(&json!({}))), NodeInfo::default());
        let plain = testing::node(&testing::placed_node_json("n", "m5.large", "az1"));
        assert_eq!(of(&plain), NodeInfo { path: Some("az1".into()), ..NodeInfo::default() });
    }

    #[test]
    fn the_faults_are_sorted_and_include_one_that_cannot_be_checked() {
        let mut node = testing::placed_node_json("n", "p5.48xlarge", "az1/nn-1/nn-2");
        node["metadata"]["labels"][&*Label::AvailableUntil.key()] = json!("1798761600");
        node["status"]["conditions"] = json!([
            { "type": "EC2SystemImpaired", "status": "True" },
            { "type": "EC2StorageImpaired", "status": "False" },
            { "type": "EC2AcceleratorImpaired", "status": "Unknown" },
            { "type": "MaintenancePlanned", "status": "True" },
        ]);
        let expected = json!({
            "aws-ccm.k8s.aws/path": "az1/nn-1/nn-2",
            "aws-ccm.k8s.aws/available-until": "1798761600",
            "aws-ccm.k8s.aws/faults": "EC2AcceleratorImpaired,EC2SystemImpaired",
        });
        assert_eq!(json!(of(&testing::node(&node))), expected);
    }
}
