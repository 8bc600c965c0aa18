//! Making a Node's labels follow its instance's tags.
//!
//! Say that `--tag-labels=team,pool` is given, the instance has the tag `team=ml`, and the kubelet has set `pool=a`.
//! The Node gets the label `team=ml`, and in the same write an annotation that records it as ours. When the tag goes,
//! so do the label and the record. `pool=a` is not on record, so it stays.

use std::{collections::BTreeMap, time::Duration};

use super::identity::{identify_since, is_not_on_ec2};
use crate::{
    model::{
        instance::Instance,
        label,
        lookup::Facts,
        node::Node,
        overwrite::Part,
        problem::Event,
        tag_labels::{LabelList, RECORD_ANNOTATION, TagLabelKeys},
        time::Now,
        write::Update,
    },
    plan::Plan,
    text::printable,
};

/// Plans the labels of a Node in service beside another CCM, where no `cloud_node` of ours does.
pub fn plan(node: &Node, facts: &Facts, keys: &TagLabelKeys, period: Duration, now: Now) -> Plan {
    let mut plan = Plan::default();
    if !node.is_ours() || node.deleting || node.is_uninitialized() || is_not_on_ec2(node, facts) {
        return plan;
    }
    let slot = plan.every(period, now);
    let valid = node.answers_count_from(Part::Identity);
    plan.look_up(node, facts, slot.max(valid));
    if let Ok(seen) = identify_since(node, facts, valid) {
        let update = follow(&mut plan, node, seen.instance, keys);
        plan.update(update);
    }
    plan
}

/// Returns the changes that the tags call for. A tag that cannot be copied gets an event in `plan`.
pub(super) fn follow(plan: &mut Plan, node: &Node, instance: &Instance, keys: &TagLabelKeys) -> Update {
    // EC2 drops the tags of an instance that is ending.
    if keys.is_empty() || instance.state.is_final() {
        return Update::default();
    }
    let labels = &node.tag_labels;
    // A label that the flag no longer covers stays as it is, since pods may select by it.
    let is_followed = |key: &str| keys.covers(key) && keys.may_set(key);
    let mut record: BTreeMap<&str, &str> = labels.ours().filter(|(key, _)| !is_followed(key)).collect();
    let mut update = Update::default();
    for (key, value) in instance.tag_labels.iter() {
        let is_there = labels.present.get(key) == Some(value);
        if is_there && labels.recorded.get(key).is_none() {
            continue;
        }
        if let Some(objection) = objection(node, key, value, keys) {
            plan.events.push(objection);
            continue;
        }
        record.insert(key, value);
        if !is_there {
            update.tag_labels.insert(key.to_string(), Some(value.to_string()));
        }
    }
    for (key, _) in labels.ours().filter(|(key, _)| !record.contains_key(key)) {
        update.tag_labels.insert(key.into(), None);
    }
    let record = LabelList::from_iter(record);
    if record != labels.recorded {
        update.annotations.insert(RECORD_ANNOTATION, (!record.is_empty()).then(|| record.to_string()));
    }
    update
}

/// Why the Node does not get this label.
fn objection(node: &Node, key: &str, value: &str, keys: &TagLabelKeys) -> Option<Event> {
    let is_anothers = node.tag_labels.present.get(key).is_some() && node.tag_labels.recorded.get(key).is_none();
    let (reason, cause) = if !keys.may_set(key) {
        let cause = "no tag may set a role of the control plane, or a restricted key that --tag-labels does not name";
        ("TagNotCopied", cause.into())
    } else if !label::is_legal_value(value) {
        ("InvalidLabelValue", format!("\"{}\" is no legal label value. Change the tag", printable(value)))
    } else if is_anothers && !keys.names_in_full(key) {
        ("TagNotCopied", "another writer has set it. Remove it, or name its key in full in --tag-labels".into())
    } else {
        return None;
    };
    Some(Event::warning(reason, format!("{key} is not set from the instance's tag: {cause}.")))
}

/// Returns the changes that take all our labels from tags off the Node, and their record.
pub(super) fn removal(node: &Node) -> Update {
    let mut update = Update::default();
    update.tag_labels.extend(node.tag_labels.ours().map(|(key, _)| (key.into(), None)));
    if !node.tag_labels.recorded.is_empty() {
        update.annotations.insert(RECORD_ANNOTATION, None);
    }
    update
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::Deserialize;
    use serde_json::{Value, json};
    use tokio::time::Instant;

    use super::*;
    use crate::{
        model::{scope::Scope, wire::WireNode, write::Write},
        testing,
    };

    const MASTER: &str = "node-role.kubernetes.io/master";

    /// Plans and writes once, and returns the reasons of the events.
    fn sync(json: &mut Value, patterns: &[&str], tags: &[(&str, &str)]) -> Vec<String> {
        let scope = Scope { tag_labels: TagLabelKeys::parse(patterns).unwrap(), ..Scope::default() };
        let instance = Instance { tag_labels: scope.tag_labels.select(tags.iter().copied()), ..testing::instance(1) };
        let plan_for = |json: &Value, plan: &mut Plan| {
            let node = WireNode::deserialize(json).unwrap().into_node(&scope, Instant::now());
            let update = follow(plan, &node, &instance, &scope.tag_labels);
            (node, update)
        };
        let mut plan = Plan::default();
        let (node, update) = plan_for(json, &mut plan);
        testing::apply(json, &Write::Update(update).request(&node, Default::default()));
        assert_eq!(plan_for(json, &mut Plan::default()).1, Update::default(), "a second write follows");
        plan.events.iter().map(|event| event.reason.to_string()).collect()
    }

    fn node_with(labels: Value) -> Value {
        json!({ "metadata": { "labels": labels, "annotations": {} } })
    }

    #[test]
    fn another_writers_value_gives_way_only_to_a_key_that_is_named_in_full() {
        let mut node = node_with(json!({ "pool": "a" }));
        assert_eq!(sync(&mut node, &["*"], &[("pool", "b")]), ["TagNotCopied"]);
        assert_eq!(node["metadata"]["labels"], json!({ "pool": "a" }));
        assert!(sync(&mut node, &["pool"], &[("pool", "b")]).is_empty());
        assert_eq!(node["metadata"]["labels"], json!({ "pool": "b" }));
    }

    #[test]
    fn a_value_that_no_label_can_hold_takes_the_old_one_off_with_an_event() {
        let mut node = node_with(json!({}));
        sync(&mut node, &["*"], &[("team", "ml"), ("pool", "a")]);
        assert_eq!(sync(&mut node, &["*"], &[("team", "a,b=c"), ("pool", "a")]), ["InvalidLabelValue"]);
        assert_eq!(node["metadata"]["labels"], json!({ "pool": "a" }));
    }

    #[test]
    fn a_label_that_the_flag_no_longer_covers_stays_until_a_cleanup() {
        let mut node = node_with(json!({ "own": "x" }));
        sync(&mut node, &["team", "pool"], &[("team", "ml"), ("pool", "a")]);
        sync(&mut node, &["pool"], &[]);
        assert_eq!(node["metadata"]["labels"], json!({ "own": "x", "team": "ml" }));
        let cached = testing::node(&node);
        testing::apply(&mut node, &Write::Update(removal(&cached)).request(&cached, Default::default()));
        assert_eq!(
            [&node["metadata"]["labels"], &node["metadata"]["annotations"]],
            [&json!({ "own": "x" }), &json!({})]
        );
    }

    #[test]
    fn a_forged_record_removes_no_label_that_tags_may_not_set() {
        let labels = json!({ MASTER: "", "kubernetes.io/os": "linux", "node-restriction.kubernetes.io/a": "b" });
        let mut node = node_with(labels.clone());
        node["metadata"]["annotations"][RECORD_ANNOTATION] =
            json!(format!("{MASTER}=,kubernetes.io/os=linux,node-restriction.kubernetes.io/a=b"));
        sync(&mut node, &["*"], &[]);
        assert_eq!(node["metadata"]["labels"], labels);
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        /// Each step sets or removes one tag, or has a person set one label. Only a person writes `by-hand`.
        #[test]
        fn labels_follow_the_tags_and_no_other_writers_label_is_removed(
            steps in prop::collection::vec((0..3usize, 0..5usize), 1..20),
        ) {
            let mut node = node_with(json!({}));
            let mut tags = BTreeMap::new();
            for (key, step) in steps {
                let key = ["team", "pool", MASTER][key];
                match step {
                    0 => drop(tags.remove(key)),
                    1 => node["metadata"]["labels"][key] = json!("by-hand"),
                    _ => drop(tags.insert(key, ["a", "b", "two words"][step - 2])),
                }
                let before = node["metadata"]["labels"].clone();
                sync(&mut node, &["team", "pool", "node-role.kubernetes.io/*"], &Vec::from_iter(tags.clone()));
                let after = &node["metadata"]["labels"];
                prop_assert_eq!(&after[MASTER], &before[MASTER]);
                for key in ["team", "pool"] {
                    let by_hand = before[key].as_str().filter(|value| *value == "by-hand");
                    let by_tag = tags.get(key).copied().filter(|value| label::is_legal_value(value));
                    prop_assert_eq!(after[key].as_str(), by_tag.or(by_hand));
                }
            }
        }
    }
}
