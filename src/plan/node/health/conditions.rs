//! The five health conditions and `MaintenancePlanned`. A healthy Node carries none of them.

use jiff::Timestamp;

use super::{
    Policy,
    news::{HealthNews, News, UncheckedCause},
};
use crate::{
    model::{
        health::{Check, CheckResult, Maintenance},
        problem::{Event, Status},
        write::Write,
    },
    plan::{Condition, ConditionType, Importance, Node, Now, PlannedWrite},
};

/// How our message begins. `MaintenancePlanned` is Kubernetes' own condition, and nothing else says who set it.
const OUR_MAINTENANCE: &str = "EC2 has scheduled ";

pub fn is_our_maintenance(condition: &Condition) -> bool {
    condition.kind == ConditionType::MaintenancePlanned && condition.message.starts_with(OUR_MAINTENANCE)
}

/// The writes that bring the Node's conditions in line with the news.
pub(super) fn writes(node: &Node, news: &HealthNews<'_>, policy: &Policy, now: Now) -> Vec<PlannedWrite> {
    let of_checks = news.checks.iter().filter_map(|&(check, news)| of_check(node, check, news, policy, now));
    of_checks.chain(news.maintenance.answered().and_then(|event| of_maintenance(node, event))).collect()
}

fn of_check(node: &Node, check: Check, news: News<&CheckResult>, policy: &Policy, now: Now) -> Option<PlannedWrite> {
    let kind = check.condition();
    let present = node.condition(kind);
    // The condition's time is when the fault began, also through a spell of doubt.
    let began = present.and_then(|condition| condition.since);
    let (reason, message) = match news {
        News::Answered(CheckResult::Passes) => return present.map(|_| Write::ClearCondition(kind).into()),
        News::Answered(CheckResult::Impaired { since, remedy }) => {
            let message = fault_message(check, *since, remedy.as_deref());
            let condition = Condition::new(kind, Status::True, "Impaired", message);
            return announcement(node, Condition { since: since.or(began), ..condition });
        }
        News::Answered(CheckResult::Undecided) => {
            ("InsufficientData", "It was impaired, and EC2 now has too little data to tell. Wait for its next check.")
        }
        News::Answered(CheckResult::NotRun) => {
            ("NotChecked", "It was impaired, and is now stopped or starting. Wait until EC2 has checked it again.")
        }
        News::Unchecked { last_answered, .. } if !policy.is_stale(last_answered, now) => return None,
        // Another writer's `Unknown` says the same as ours would.
        News::Unchecked { .. } if !present?.holds() => return None,
        News::Unchecked { cause: UncheckedCause::CallsFail, .. } => {
            ("PollFailed", "It was impaired when EC2 last answered. The controller's log says why polls fail.")
        }
        News::Unchecked { cause: UncheckedCause::NoSiteHasIt, .. } => (
            "InstanceNotFound",
            "It was impaired, and no site has its instance now. Check the controller's credentials and its sites.",
        ),
        News::None => return None,
    };
    // Doubt gives no condition to a Node that has none.
    let doubt = Condition { since: present?.since, ..Condition::new(kind, Status::Unknown, reason, message) };
    (!node.has_condition(&doubt)).then(|| Write::SetCondition(doubt).into())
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

/// Sets a condition, with one event. The event is not renewed, because the condition outlasts it.
fn announcement(node: &Node, condition: Condition) -> Option<PlannedWrite> {
    if node.has_condition(&condition) {
        return None;
    }
    let event = Event::warning(&condition.kind.to_string(), &condition.message);
    Some(PlannedWrite { write: Write::SetCondition(condition), event: Some(event), importance: Importance::Warning })
}

fn of_maintenance(node: &Node, event: Option<&Maintenance>) -> Option<PlannedWrite> {
    let kind = ConditionType::MaintenancePlanned;
    let present = node.condition(kind);
    let is_ours = present.is_some_and(is_our_maintenance);
    let is_held_by_another = !is_ours && present.is_some_and(|condition| condition.status != Status::False);
    match event {
        Some(_) if is_held_by_another => None,
        Some(event) => {
            let reason = maintenance_reason(&event.code);
            announcement(node, Condition::new(kind, Status::True, &reason, maintenance_message(event)))
        }
        None => is_ours.then(|| Write::ClearCondition(kind).into()),
    }
}

/// The condition's reason for an event's code: `instance-retirement` becomes `InstanceRetirement`.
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
