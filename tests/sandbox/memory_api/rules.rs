//! What the API server keeps of a change, and which changes it refuses.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// Removes the nulls, and the empty lists and maps that the real server does not store.
pub fn prune(object: &mut Value) {
    const MAPS: [&str; 2] = ["labels", "annotations"];
    let Value::Object(fields) = object else { return };
    fields.values_mut().for_each(prune);
    fields.retain(|key, value| match value {
        Value::Null => false,
        Value::Array(entries) => !entries.is_empty(),
        Value::Object(entries) => !(entries.is_empty() && MAPS.contains(&key.as_str())),
        Value::String(text) => !(text.is_empty() && key == "providerID"),
        _ => true,
    });
}

/// Puts back what the request may not change: the spec for a write to the status, and the status for any other.
pub fn restrict(old: &Value, new: &mut Value, is_for_status: bool) {
    let kept = if is_for_status { "spec" } else { "status" };
    new[kept] = old[kept].clone();
    for field in ["namespace", "creationTimestamp", "deletionTimestamp", "resourceVersion"] {
        new["metadata"][field] = old["metadata"][field].clone();
    }
    if new["metadata"]["uid"].is_null() {
        new["metadata"]["uid"] = old["metadata"]["uid"].clone();
    }
    if old["spec"]["type"] == "LoadBalancer" && new["spec"]["type"] != "LoadBalancer" {
        new["status"]["loadBalancer"] = json!({});
    }
}

/// Says why `new` may not replace `old`, if it may not.
pub fn objection(old: &Value, new: &Value) -> Option<&'static str> {
    let is_changed = |pointer: &str| old.pointer(pointer).is_some_and(|value| new.pointer(pointer) != Some(value));
    let finalizers = entries(&old["metadata"]["finalizers"]);
    let gains_finalizer = entries(&new["metadata"]["finalizers"]).iter().any(|added| !finalizers.contains(added));
    let taints = entries(&new["spec"]["taints"]);
    let distinct_taints: BTreeSet<_> =
        taints.iter().map(|taint| (taint["key"].as_str(), taint["effect"].as_str())).collect();
    let mut labels = new["metadata"]["labels"].as_object().into_iter().flat_map(|labels| labels.values());
    let has_ingress = !new["status"]["loadBalancer"]["ingress"].is_null();
    let objections = [
        (is_changed("/metadata/uid"), "the UID cannot change"),
        (is_changed("/spec/providerID"), "the providerID cannot change"),
        (is_changed("/spec/podCIDRs"), "the pod CIDRs cannot change"),
        (gains_finalizer && is_terminating(old), "no finalizer can be added to an object that is being deleted"),
        (distinct_taints.len() < taints.len(), "taints must be unique by key and effect"),
        (labels.any(|value| !is_label_value(value.as_str().unwrap())), "a label's value is not legal"),
        (has_ingress && new["spec"]["type"] != "LoadBalancer", "only a LoadBalancer Service can have an ingress"),
    ];
    objections.into_iter().find_map(|(applies, objection)| applies.then_some(objection))
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn has_finalizers(object: &Value) -> bool {
    !entries(&object["metadata"]["finalizers"]).is_empty()
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_label_value(value: &str) -> bool {
    let punctuation = ['-', '_', '.'];
    value.len() <= 63
        && value.trim_matches(punctuation) == value
        && value.chars().all(|character| character.is_ascii_alphanumeric() || punctuation.contains(&character))
}
