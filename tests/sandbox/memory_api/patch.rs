//! The two kinds of patch: a JSON merge patch, and the part of a strategic one that our kinds of object use.

use serde_json::{Value, json};

const DELETE_FROM_LIST: &str = "$deleteFromPrimitiveList/";

/// A strategic patch differs in merging conditions by their type, and finalizers as a set.
pub fn apply(target: &mut Value, patch: &Value, is_strategic: bool) {
    let Value::Object(fields) = patch else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        match (key.strip_prefix(DELETE_FROM_LIST), value) {
            (_, Value::Null) => drop(target.as_object_mut().unwrap().remove(key)),
            (Some(list), Value::Array(unwanted)) if is_strategic => {
                list_in(target, list).retain(|entry| !unwanted.contains(entry));
            }
            (_, Value::Array(entries)) if is_strategic && key == "conditions" => {
                merge_conditions(list_in(target, key), entries);
            }
            (_, Value::Array(entries)) if is_strategic && key == "finalizers" => {
                let list = list_in(target, key);
                list.retain(|present| !entries.contains(present));
                list.splice(..0, entries.iter().cloned());
            }
            _ => apply(&mut target[key], value, is_strategic),
        }
    }
}

fn list_in<'a>(object: &'a mut Value, key: &str) -> &'a mut Vec<Value> {
    if !object[key].is_array() {
        object[key] = json!([]);
    }
    object[key].as_array_mut().unwrap()
}

/// A new condition goes to the front, as in the real server.
fn merge_conditions(conditions: &mut Vec<Value>, patches: &[Value]) {
    for patch in patches {
        let position = conditions.iter().position(|condition| condition["type"] == patch["type"]);
        match (position, patch["$patch"] == "delete") {
            (Some(index), true) => drop(conditions.remove(index)),
            (Some(index), false) => apply(&mut conditions[index], patch, true),
            (None, true) => {}
            (None, false) => conditions.insert(0, patch.clone()),
        }
    }
}
