//! When to stop asking about an instance type, because it has no topology.

use std::collections::BTreeSet;

use crate::model::{allowlist::Allowlist, ids::InstanceType, label::Label, node::Node, topology::AskedState};

/// Whether an empty answer about one instance speaks for its whole type. `proven` types have shown a topology before.
///
/// An instance that is not running has no topology, whatever its type. And for a type that is allowlisted or proven,
/// the likelier cause is that EC2 lags behind.
pub fn follows_from_empty_answer(asked: &AskedState, allowlist: &Allowlist, proven: &BTreeSet<InstanceType>) -> bool {
    asked.running && !allowlist.covers(&asked.instance_type) && !proven.contains(&asked.instance_type)
}

/// Layers on a Node prove its type as well as any answer does, unless they date from before a resize.
pub fn type_proven_by(node: &Node) -> Option<InstanceType> {
    if !node.is_ours() || !node.has_layers() || node.resized {
        return None;
    }
    node.label(Label::InstanceType).map(InstanceType::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn only_a_running_instance_of_a_type_with_no_other_evidence_writes_it_off() {
        let allowlist = Allowlist::DEFAULT.parse().unwrap();
        let proven = BTreeSet::from(["c7gn.large".into()]);
        for (instance_type, running, expected) in [
            ("m5.large", true, true),
            ("m5.large", false, false),
            ("p5.48xlarge", true, false),
            ("c7gn.large", true, false),
        ] {
            let asked = AskedState { instance_type: instance_type.into(), running, ..(&testing::instance(1)).into() };
            assert_eq!(follows_from_empty_answer(&asked, &allowlist, &proven), expected, "{asked:?}");
        }
    }

    #[test]
    fn layers_prove_a_type_unless_they_date_from_another() {
        let node = |path| testing::node(&testing::placed_node_json("n", "c7gn.large", path));
        assert_eq!(type_proven_by(&node("az/nn-1")), Some("c7gn.large".into()));
        assert_eq!(type_proven_by(&node("az")), None);
        assert_eq!(type_proven_by(&Node { resized: true, ..node("az/nn-1") }), None);
    }
}
