//! The invariants of a write to a pod, and of an event on one.

use serde_json::Value;

use crate::{
    sandbox::memory_api::Change,
    world::{World, pods::asks},
};

pub fn check_write(world: &mut World, Change { before, .. }: &Change) {
    let pod = before.as_ref().expect("the controller creates no pod");
    if !asks(pod) {
        world.fail(format!("the pod {} has not asked, and was written to", pod["metadata"]["name"]));
    }
}

pub fn check_event(world: &mut World, Change { after, .. }: &Change) {
    let event = after.as_ref().expect("the controller deletes no event");
    if event["involvedObject"]["kind"] != "Pod" {
        return;
    }
    let pod = event["involvedObject"]["name"].as_str().unwrap();
    let says_the_same = |other: &Value| ["involvedObject", "message"].iter().all(|field| other[field] == event[field]);
    if world.api.all("events").filter(|other| says_the_same(other)).count() > 1 {
        world.fail(format!("the pod {pod} has got this Warning twice: {}", event["message"]));
    }
    if world.api.get("pods", "ml", pod).is_some_and(|pod| pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet")
    {
        world.fail(format!("the pod {pod} is a DaemonSet's, and has got a Warning"));
    }
}
