//! The five health conditions and `MaintenancePlanned`. A healthy Node carries none of them.

use k8s_openapi::jiff::Timestamp;

use super::Subject;
use crate::{
    model::{
        capacity::Purchase,
        health::{Check, Maintenance, Polled, Report, Verdict},
        problem::{Event, Status},
        write::Write,
    },
    plan::{Condition, ConditionType, Importance, Node, Plan, PlannedWrite},
};

/// After this many failed polls a fault is no longer asserted, so that nothing is replaced on old news.
pub(super) const STALE_AFTER_POLLS: u32 = 5;
/// How our message begins. `MaintenancePlanned` is Kubernetes' own condition, and nothing else says who set it.
const OUR_MAINTENANCE: &str = "EC2 has scheduled ";

/// What the latest poll says about one check of one Node.
enum News<'a> {
    Passes,
    Verdict(&'a Verdict),
    /// There has been none for too long.
    Stale,
    None,
}

fn news<'a>(check: Check, subject: &Subject<'_>, report: &'a Report) -> News<'a> {
    let id: &str = match (check, subject.purchase, subject.id) {
        (Check::Interconnect, Some(Purchase { block: Some(block), .. }), _) => block,
        (Check::Interconnect, Some(_), _) => return News::Passes,
        (Check::Interconnect, None, _) if subject.is_out_of_sight => return News::Stale,
        (Check::Interconnect, None, _) | (_, _, None) => return News::None,
        (_, _, Some(instance)) => instance,
    };
    match report.check(check) {
        Polled::Answered(verdicts) => verdicts.get(id).map_or(News::Passes, News::Verdict),
        Polled::Failed { polls, .. } if *polls >= STALE_AFTER_POLLS => News::Stale,
        Polled::Failed { .. } | Polled::NotYet => News::None,
    }
}

pub(super) fn check(plan: &mut Plan, node: &Node, check: Check, subject: &Subject<'_>, report: &Report) {
    let kind = check.condition();
    match news(check, subject, report) {
        News::Passes => plan.clear_condition(node, kind),
        News::Verdict(Verdict::Impaired { since, remedy }) => {
            let condition =
                Condition::new(kind, Status::True, "Impaired", fault_message(check, *since, remedy.as_deref()));
            announce(plan, node, Condition { since: *since, ..condition }, &kind.to_string());
        }
        News::Verdict(Verdict::Undecided) => {
            doubt(
                plan,
                node,
                kind,
                "InsufficientData",
                "It was impaired, and EC2 now has too little data to tell. Wait for its next check.",
            );
        }
        News::Stale => doubt(
            plan,
            node,
            kind,
            "PollFailed",
            "It was impaired when EC2 last answered. The controller's log says why polls fail.",
        ),
        News::None => {}
    }
}

fn fault_message(check: Check, since: Option<Timestamp>, ec2s_remedy: Option<&str>) -> String {
    let (what, remedy) = match check {
        Check::System => ("the instance's host", "Stop and start the instance, which moves it to another host."),
        Check::Instance => ("the instance's operating system", "Read its console output, and reboot it."),
        Check::Storage => ("an attached EBS volume", "Find it with aws ec2 describe-volume-status. It may be a pod's."),
        Check::Accelerator => ("the instance's accelerator hardware", "Replace the instance."),
        Check::Interconnect => {
            ("its UltraServer's interconnect", "Move jobs to another UltraServer, and tell AWS Support.")
        }
    };
    let since = since.map(|since| format!(" since {since:.0}")).unwrap_or_default();
    match ec2s_remedy {
        Some(remedy) => format!("EC2 reports {what} as impaired{since}. EC2's remedy: {remedy}."),
        None => format!("EC2 reports {what} as impaired{since}. {remedy}"),
    }
}

/// Turns a fault's condition to `Unknown`. A Node without one gets none.
fn doubt(plan: &mut Plan, node: &Node, kind: ConditionType, reason: &str, message: &str) {
    let condition = Condition::new(kind, Status::Unknown, reason, message);
    if node.condition(kind).is_some() && !node.has_condition(&condition) {
        plan.write(Write::SetCondition(condition));
    }
}

/// Sets a condition, with one event. The condition outlasts the event, so that is not renewed.
fn announce(plan: &mut Plan, node: &Node, condition: Condition, event_reason: &str) {
    if node.has_condition(&condition) {
        return;
    }
    let event = Event::warning(event_reason, &condition.message);
    plan.writes.push(PlannedWrite {
        write: Write::SetCondition(condition),
        event: Some(event),
        importance: Importance::Warning,
    });
}

pub(super) fn maintenance(plan: &mut Plan, node: &Node, subject: &Subject<'_>, report: &Report) {
    let kind = ConditionType::MaintenancePlanned;
    let (Some(id), Some(all)) = (subject.id, report.maintenance.answer()) else { return };
    let present = node.condition(kind);
    let is_ours = present.is_some_and(|condition| condition.message.starts_with(OUR_MAINTENANCE));
    let is_held_by_another = !is_ours && present.is_some_and(|condition| condition.status != Status::False);
    match all.get(id) {
        Some(event) if !is_held_by_another => {
            let condition =
                Condition::new(kind, Status::True, &maintenance_reason(&event.code), maintenance_message(event));
            announce(plan, node, condition, &kind.to_string());
        }
        None if is_ours => plan.clear_condition(node, kind),
        Some(_) | None => {}
    }
}

/// `instance-retirement` becomes `InstanceRetirement`.
fn maintenance_reason(code: &str) -> String {
    let mut reason = String::new();
    for word in code.split(|c: char| !c.is_ascii_alphanumeric()) {
        let (initial, rest) = word.split_at(word.len().min(1));
        reason += &initial.to_ascii_uppercase();
        reason += rest;
    }
    reason
}

fn maintenance_message(Maintenance { id, code, start, end }: &Maintenance) -> String {
    let window = match end {
        Some(end) => format!("between {start:.0} and {end:.0}"),
        None => format!("from {start:.0}"),
    };
    format!(
        "{OUR_MAINTENANCE}{code} ({id}) {window}. Finish or move its work by then. \
         A stop and start moves the instance to another host sooner."
    )
}
