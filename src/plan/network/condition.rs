//! What to tell a Node about its pod network.
//!
//! `NetworkUnavailable=True` stops all scheduling to a Node, so a route that is merely on its way does not set it.

use ipnet::IpNet;

use crate::{
    model::{
        aws_error::ErrorKind,
        instance::Instance,
        node::Node,
        problem::{Condition, ConditionType::NetworkUnavailable, Event, Status},
        route::{RouteChange, RouteTable, Target},
        write::Write,
    },
    plan::{
        Plan,
        network::change_queue::{ChangeQueue, FailedTries},
    },
};

/// The reason of our own `False`, and of the Go CCM's before us.
const ROUTE_CREATED: &str = "RouteCreated";
/// The reason of our own `True`, and of the Go CCM's.
const NO_ROUTE_CREATED: &str = "NoRouteCreated";
/// How often a change may meet throttling or an outage before that counts as its failure.
const PASSING_TRIES: u32 = 2;

/// How far one thing that the Node needs has come.
enum Progress<'a> {
    Done,
    Pending,
    Blackhole(String),
    Failed(String, &'a FailedTries),
}

/// Whether a CCM has written this `NetworkUnavailable`, and not a CNI.
pub fn is_a_ccms(condition: &Condition) -> bool {
    [ROUTE_CREATED, NO_ROUTE_CREATED].contains(&&*condition.reason)
}

pub fn plan(node: &Node, instance: &Instance, tables: &[RouteTable], queue: &ChangeQueue) -> Plan {
    let mut plan = Plan::default();
    if node.pod_cidrs.is_empty() || tables.is_empty() {
        return plan;
    }
    let mut needs = Vec::new();
    for table in tables {
        needs.extend(node.pod_cidrs.iter().map(|cidr| route(cidr.trunc(), instance, table, queue)));
    }
    needs.push(forwarding(instance, queue));

    let mut obstacle = None;
    for progress in &needs {
        match progress {
            Progress::Done | Progress::Pending => {}
            Progress::Blackhole(what) => obstacle = obstacle.or(Some(what)),
            Progress::Failed(what, FailedTries { error, .. }) => {
                let message = format!("{what} {}", error.explanation());
                plan.events.push(Event::warning("FailedToCreateRoute", message));
                obstacle = obstacle.or(Some(what));
            }
        }
    }
    let cleared = node.condition(NetworkUnavailable).filter(|condition| !condition.holds());
    let (status, reason, message) = match (obstacle, cleared) {
        // A CNI that has cleared the condition knows of a network that we do not.
        (_, Some(cleared)) if cleared.reason != ROUTE_CREATED => return plan,
        (Some(obstacle), _) => (Status::True, NO_ROUTE_CREATED, obstacle.clone()),
        (None, None) if needs.iter().all(|progress| matches!(progress, Progress::Done)) => {
            (Status::False, ROUTE_CREATED, "Every route table has a route to this Node's pods.".into())
        }
        (None, _) => return plan,
    };
    let condition = Condition::new(NetworkUnavailable, status, reason, message);
    if !node.has_condition(&condition) {
        plan.write(Write::SetCondition(condition));
    }
    plan
}

fn route<'a>(cidr: IpNet, instance: &Instance, table: &RouteTable, queue: &'a ChangeQueue) -> Progress<'a> {
    let present = table.routes.get(&cidr);
    let what = match present {
        Some(route) if route.leads_to(instance) && route.blackhole => {
            return Progress::Blackhole(format!("The route to {cidr} in {} is a blackhole.", table.id));
        }
        Some(route) if route.leads_to(instance) => return Progress::Done,
        Some(_) => format!("The route to {cidr} in {} leads elsewhere.", table.id),
        None => format!("{cidr} has no route to this Node in {}.", table.id),
    };
    let creation = Target::of(instance).map(|target| RouteChange::Create { table: table.id.clone(), cidr, target });
    let deletion = RouteChange::Delete { table: table.id.clone(), cidr };
    match creation.and_then(|creation| queue.failure(&creation)).or(queue.failure(&deletion)) {
        // The listing lags behind, and the route in the way may well be the right one.
        Some(failure) if present.is_none() && failure.error.code == "RouteAlreadyExists" => Progress::Pending,
        failure => unless_passing(what, failure),
    }
}

fn forwarding<'a>(instance: &Instance, queue: &'a ChangeQueue) -> Progress<'a> {
    match RouteChange::disable_source_dest_check(instance) {
        Some(change) => unless_passing("The source/destination check is on.".into(), queue.failure(&change)),
        None => Progress::Done,
    }
}

fn unless_passing(what: String, failure: Option<&FailedTries>) -> Progress<'_> {
    let may_pass = |failure: &FailedTries| {
        matches!(failure.error.kind(), ErrorKind::Throttled | ErrorKind::NoAccess | ErrorKind::Unavailable)
    };
    match failure {
        Some(failure) if !may_pass(failure) || failure.tries > PASSING_TRIES => Progress::Failed(what, failure),
        _ => Progress::Pending,
    }
}

#[cfg(test)]
mod tests {

    use serde_json::json;
    use tokio::time::Instant;

    use super::*;
    use crate::{
        model::{aws_error::AwsError, route::Route, write::PlannedWrite},
        testing,
    };

    const CIDR: &str = "10.244.1.0/24";

    /// What the condition is set to, if it is. `before` is its status and reason.
    fn outcome(before: &str, route: &str, errors: &[&str]) -> Option<bool> {
        let (status, reason) = before.split_once(' ').unwrap_or_default();
        let kind = if before.is_empty() { "Other" } else { "NetworkUnavailable" };
        let conditions = json!([{ "type": kind, "status": status, "reason": reason }]);
        let node = testing::node(&json!({ "spec": { "podCIDRs": [CIDR] }, "status": { "conditions": conditions } }));
        let instance = testing::instance(1);
        let cidr = CIDR.parse().unwrap();
        let interface = Some(if route.starts_with("own") { "eni-1" } else { "eni-2" }.into());
        let present = Route { interface, blackhole: route.ends_with("blackhole"), ..Route::default() };
        let table = RouteTable {
            id: "rtb-1".into(),
            routes: (route != "none").then_some((cidr, present)).into_iter().collect(),
        };

        let mut queue = ChangeQueue::default();
        let change = RouteChange::Create { table: table.id.clone(), cidr, target: Target::of(&instance).unwrap() };
        for code in errors {
            queue.fail(&change, AwsError::new(change.action(), code, ""), Instant::now());
        }
        match &plan(&node, &instance, &[table], &queue).writes[..] {
            [PlannedWrite { write: Write::SetCondition(condition), .. }] => Some(condition.holds()),
            _ => None,
        }
    }

    #[test]
    fn the_condition_turns_true_only_on_a_failure_or_a_blackhole_and_never_against_another_writer() {
        const OURS: &str = "False RouteCreated";
        const THROTTLED: &str = "RequestLimitExceeded";
        for (before, route, errors, expected) in [
            ("", "none", &[][..], None),
            ("", "own", &[], Some(false)),
            ("", "none", &["RouteLimitExceeded"], Some(true)),
            ("True NoRouteCreated", "own", &[], Some(false)),
            (OURS, "own", &[], None),
            (OURS, "none", &[], None),
            (OURS, "other blackhole", &[], None),
            (OURS, "own blackhole", &[], Some(true)),
            (OURS, "none", &["UnauthorizedOperation"], Some(true)),
            (OURS, "none", &[THROTTLED; 2], None),
            (OURS, "none", &[THROTTLED; 3], Some(true)),
            (OURS, "none", &["RouteAlreadyExists"], None),
            (OURS, "other", &["RouteAlreadyExists"], Some(true)),
            ("False CalicoIsUp", "none", &["RouteLimitExceeded"], None),
            ("False CalicoIsUp", "own blackhole", &[], None),
        ] {
            assert_eq!(outcome(before, route, errors), expected, "{before:?}, route {route}, {errors:?}");
        }
    }
}
