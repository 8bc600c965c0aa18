//! Nodes that do not match what EC2 says, in ways that only a person can settle. They get a Warning, and nothing else.

use crate::{
    model::{
        instance::State,
        lookup::{Answer, Facts, Finding},
        node::Node,
        problem::{Event, INSTANCE_TERMINATED, INSTANCE_UNKNOWN},
    },
    timing,
};

pub(super) fn events(node: &Node, facts: &Facts) -> Vec<Event> {
    let mut events = Vec::new();
    let Some(id) = node.instance_id() else { return events };
    if let Some(twin) = &facts.twin {
        let message = format!("Node {twin} names instance {id} too. Delete the Node whose kubelet is gone.");
        events.push(Event::warning("InstanceShared", message));
    }
    if !node.ready || node.is_uninitialized() {
        return events;
    }
    let remedy = "If another machine has taken over its name, delete the Node so that it registers again.";
    match &facts.instance.answer {
        Some(Answer { value: Finding::Found { instance, .. }, .. }) if instance.state == State::Terminated => {
            let message = format!("The Node is Ready, but its instance {id} is terminated. {remedy}");
            events.push(Event::warning(INSTANCE_TERMINATED, message));
        }
        // EC2 forgets a terminated instance within an hour, and the Node is no better for that.
        Some(Answer { value: Finding::Missing(absence), at })
            if absence.witnessed && absence.length(absence.since, *at) >= timing::NEW_INSTANCE_LAG =>
        {
            let message = format!("The Node is Ready, but this account has no instance {id}. {remedy}");
            events.push(Event::warning(INSTANCE_UNKNOWN, message));
        }
        _ => {}
    }
    events
}
