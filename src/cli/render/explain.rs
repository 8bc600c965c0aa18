//! A diagnosis, for a terminal.

use jiff::Timestamp;

use super::health;
use crate::{
    fleet::diagnosis::{Cause, DatedTaint, Diagnosis, Neighbours, RecordedEvent, service::ServiceDiagnosis},
    model::{
        node::{OUT_OF_SERVICE, SHUTDOWN, UNINITIALIZED},
        time,
    },
    text::{self, count, printable},
};

const NEIGHBOURS_SHOWN: usize = 4;
const WORKLOADS_SHOWN: usize = 6;
const EVENTS_SHOWN: usize = 3;

pub fn render(diagnosis: &Diagnosis, now: Timestamp) -> String {
    let mut rows = vec![("State", state(diagnosis, now))];
    if !diagnosis.obstacles.is_empty() {
        rows.push(("Jobs", format!("should not start here: {}", text::list(&diagnosis.obstacles))));
    }
    rows.extend(diagnosis.taints.iter().map(|taint| taint_row(taint, now)));
    if !diagnosis.sites.is_empty() {
        rows.push(("Sought", format!("in the sites {}", text::list(&diagnosis.sites))));
    }
    if let Some(capacity_type) = &diagnosis.capacity_type {
        let reservation = diagnosis.reservation_id.as_ref().map(|id| format!(" in {id}")).unwrap_or_default();
        rows.push(("Bought", format!("{capacity_type}{reservation}")));
    }
    if let Some(date) = diagnosis.available_until {
        rows.push(("Ends", format!("{}, at {date}", health::time_left(date, now))));
    }
    for Cause { reason, condition, cause, remedy } in &diagnosis.causes {
        let source = condition.as_ref().map(|condition| format!(" ({condition}: {reason})")).unwrap_or_default();
        rows.push(("Cause", format!("{cause}{source}")));
        if let Some(remedy) = remedy {
            rows.push(("To do", remedy.clone()));
        }
    }
    rows.extend(diagnosis.events.iter().take(EVENTS_SHOWN).map(|event| ("Event", event_text(event, diagnosis, now))));
    if let Some(workloads) = diagnosis.workloads.as_ref().filter(|workloads| !workloads.is_empty()) {
        let more = if workloads.len() > WORKLOADS_SHOWN { ", ..." } else { "" };
        rows.push(("Runs", text::list(workloads.iter().take(WORKLOADS_SHOWN)) + more));
    }
    rows.extend(place(diagnosis));

    with_rows(heading(diagnosis), rows)
}

pub fn render_service(service: &ServiceDiagnosis, now: Timestamp) -> String {
    let mut rows = vec![("State", service.phase.to_string())];
    rows.extend(service.hostname.clone().map(|hostname| ("Address", hostname)));
    if let Some(request) = &service.asks_for {
        let scheme = if request.internal { "an internal" } else { "a public" };
        let clients =
            if request.source_ranges.is_empty() { "anybody".into() } else { text::list(&request.source_ranges) };
        let families = if request.dual_stack { " dual-stack" } else { "" };
        rows.push(("Asks for", format!("{scheme}{families} {}, named {}", request.kind, service.load_balancer_name)));
        rows.push(("Ports", text::list(&request.ports)));
        rows.push(("Clients", clients));
    }
    if service.asks_for.is_some() || service.targets > 0 {
        rows.push(("Targets", count(service.targets, "Node")));
    }
    rows.extend(service.left_out.iter().map(|(why, nodes)| ("Left out", format!("{}: {why}", count(*nodes, "Node")))));
    rows.extend(service.causes.iter().map(|cause| ("Cause", cause.clone())));
    for RecordedEvent { reason, message, time, .. } in service.events.iter().take(EVENTS_SHOWN) {
        let event = format!("{reason}, {} ago", time::brief(time::between(*time, now)));
        rows.push(("Event", if service.causes.contains(message) { event } else { format!("{event}: {message}") }));
    }
    with_rows(printable(&format!("Service {}/{}", service.namespace, service.name)) + "\n", rows)
}

fn with_rows(mut text: String, rows: Vec<(&str, String)>) -> String {
    for (label, value) in rows {
        text += &format!("  {label:8} {}\n", printable(&value));
    }
    text
}

fn heading(Diagnosis { name, instance_type, instance_id, zone, .. }: &Diagnosis) -> String {
    let about: Vec<_> =
        [instance_type.as_deref(), instance_id.as_deref(), zone.as_deref()].into_iter().flatten().collect();
    let heading = if about.is_empty() { name.to_string() } else { format!("{name} ({})", about.join(", ")) };
    printable(&heading) + "\n"
}

fn state(diagnosis: &Diagnosis, now: Timestamp) -> String {
    if let Some(time) = diagnosis.deleted_at {
        return format!("{} {} ago, at {time}", diagnosis.phase, time::brief(time::between(time, now)));
    }
    let ready = if diagnosis.ready { "Ready" } else { "not Ready" };
    format!("{}, {ready}{}", diagnosis.phase, if diagnosis.cordoned { ", cordoned" } else { "" })
}

fn taint_row(DatedTaint { key, effect, since }: &DatedTaint, now: Timestamp) -> (&'static str, String) {
    let age = since.map(|since| format!(", for {}", time::brief(time::between(since, now)))).unwrap_or_default();
    if [UNINITIALIZED, SHUTDOWN, OUT_OF_SERVICE].contains(&key.as_str()) {
        ("Held by", format!("the taint {key}{age}"))
    } else {
        ("Tainted", format!("{key}:{effect}{age}"))
    }
}

/// One event in words. Its message is left out if a cause has given that already.
fn event_text(
    RecordedEvent { reason, message, time, .. }: &RecordedEvent,
    diagnosis: &Diagnosis,
    now: Timestamp,
) -> String {
    let age = time::brief(time::between(*time, now));
    let is_given = diagnosis.causes.iter().any(|cause| cause.reason == *reason || message.starts_with(&cause.cause));
    if is_given { format!("{reason}, {age} ago") } else { format!("{reason}, {age} ago: {message}") }
}

fn place(diagnosis: &Diagnosis) -> Vec<(&'static str, String)> {
    if diagnosis.path.is_empty() {
        let note = ("Path", "none: EC2 has a topology only for GPU, Trainium and HPC types".into());
        return if diagnosis.causes.is_empty() { vec![note] } else { Vec::new() };
    }
    let mut rows = vec![("Path", diagnosis.path.join(" / "))];
    if diagnosis.deleted_at.is_some() {
        return rows;
    }
    if let Some(server) = &diagnosis.ultra_server {
        rows.push(("Inside", format!("the UltraServer {}", server.name)));
    }
    rows.push((
        "Nearest",
        match &diagnosis.nearest {
            Some(Neighbours { switch, layer, nodes }) => {
                let more = if nodes.len() > NEIGHBOURS_SHOWN { ", ..." } else { "" };
                format!(
                    "{} under {switch} (layer {layer}): {}{more}",
                    count(nodes.len(), "Node"),
                    text::list(nodes.iter().take(NEIGHBOURS_SHOWN))
                )
            }
            None => "no other Node shares a switch with it".into(),
        },
    ));
    rows
}
