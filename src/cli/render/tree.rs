//! The fleet drawn for a terminal.

use std::collections::{BTreeMap, HashSet};

use anstyle::{AnsiColor, Style};
use k8s_openapi::jiff::Timestamp;

use super::health;
use crate::{
    fleet::{
        fit::Fit,
        tree::{Fleet, Member, Switch, Totals},
    },
    model::ids::NodeName,
    text::count,
};

/// Unless told otherwise, the tree goes only as deep as fits about two screens.
const MAX_ROWS: usize = 80;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub nodes: bool,
    /// The lowest layer to draw.
    pub depth: Option<usize>,
}

struct Row {
    label: String,
    totals: Option<Totals>,
    note: String,
    health: String,
}

struct Drawing<'a> {
    nodes: bool,
    depth: usize,
    fit: Option<&'a Fit>,
    chosen: HashSet<&'a NodeName>,
    now: Timestamp,
}

pub fn render(fleet: &Fleet, fit: Option<&Fit>, options: Options, now: Timestamp) -> String {
    let chosen: HashSet<_> = fit.iter().flat_map(|fit| &fit.nodes).collect();
    let rows_to = |depth: usize| {
        let drawing = Drawing { nodes: options.nodes, depth, fit, chosen: chosen.clone(), now };
        let mut rows = Vec::new();
        for zone in fleet.zones.iter() {
            drawing.draw(zone, "", "", &mut rows);
        }
        rows
    };
    let deepest = fleet.switches().map(|switch| switch.layer).max().unwrap_or(0);
    let readable = || (1..=deepest).rev().find(|&depth| options.nodes || rows_to(depth).len() <= MAX_ROWS).unwrap_or(0);
    let depth = options.depth.unwrap_or_else(readable);
    let rows = rows_to(depth);

    let mut lines =
        if rows.is_empty() { vec!["No Node has topology labels.".into()] } else { table(&rows, fleet.totals()) };
    if options.depth.is_none() && rows.len() < rows_to(deepest).len() {
        lines.push(format!(
            "{DIM}Drawn down to layer {depth} of {deepest}: --depth {deepest} draws every switch{DIM:#}"
        ));
    }
    if let Some(fit) = fit.filter(|fit| fit.within.is_empty()) {
        lines.push(format!("{YELLOW}No zone holds {}: this fit spans zones{YELLOW:#}", count(fit.nodes.len(), "Node")));
    }
    lines.extend(lacking(fleet, options.nodes));
    lines.join("\n") + "\n"
}

impl Drawing<'_> {
    fn draw(&self, start: &Switch, branch: &str, indent: &str, rows: &mut Vec<Row>) {
        let (switch, names) = start.chain();
        let picked = switch.members().filter(|member| self.chosen.contains(&member.name)).count();
        let note = match self.fit {
            Some(fit) if picked > 0 && fit.within.len() == switch.layer + 1 => "← best fit".into(),
            Some(fit) if picked > 0 && fit.within.len() <= switch.layer => format!("← {picked}"),
            _ => String::new(),
        };
        rows.push(Row {
            label: format!("{branch}{names}"),
            totals: Some(switch.totals),
            note,
            health: health::summary(switch.members(), self.now),
        });

        // The way to a fit is drawn however deep it lies.
        let children = if switch.layer < self.depth || picked > 0 { &switch.switches[..] } else { &[] };
        let members = if self.nodes { &switch.nodes[..] } else { &[] };
        let joints = |index: usize| {
            if index + 1 == members.len() + children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") }
        };
        for (index, member) in members.iter().enumerate() {
            rows.push(Row {
                label: format!("{indent}{}{}", joints(index).0, member.name),
                totals: None,
                note: self.describe(member),
                health: health::of_member(member, self.now),
            });
        }
        for (index, child) in children.iter().enumerate() {
            let (branch, trunk) = joints(members.len() + index);
            self.draw(child, &format!("{indent}{branch}"), &format!("{indent}{trunk}"), rows);
        }
    }

    fn describe(&self, member: &Member) -> String {
        let mark = if self.chosen.contains(&member.name) { format!("  {GREEN}←{GREEN:#}") } else { String::new() };
        format!("{}  {}{mark}", member.instance_type, member.state)
    }
}

fn table(rows: &[Row], all: Totals) -> Vec<String> {
    let width = rows.iter().map(|row| row.label.chars().count()).max().unwrap_or(0).max("ZONE / SWITCH".len());
    let last_column = |text: String| if all.accelerators > 0 { format!("  {text:>12}") } else { String::new() };
    let header = format!("{BOLD}{:width$}  NODES   FREE{}{BOLD:#}", "ZONE / SWITCH", last_column("FREE ACCEL.".into()));
    let line = |Row { label, totals, note, health }: &Row| {
        let health = if health.is_empty() { String::new() } else { format!("  {YELLOW}{health}{YELLOW:#}") };
        let Some(Totals { nodes, free_nodes, accelerators, free_accelerators, .. }) = totals else {
            return format!("{label:width$}  {note}{health}");
        };
        let style = if *free_nodes > 0 { GREEN } else { DIM };
        let accelerators =
            last_column(if *accelerators > 0 { format!("{free_accelerators}/{accelerators}") } else { "-".into() });
        let note = if note.is_empty() { String::new() } else { format!("  {GREEN}{note}{GREEN:#}") };
        format!("{label:width$}  {nodes:>5}  {style}{free_nodes:>5}{style:#}{accelerators}{note}{health}")
    };
    [header].into_iter().chain(rows.iter().map(line)).collect()
}

fn lacking(fleet: &Fleet, list_all: bool) -> Vec<String> {
    let mut by_reason: BTreeMap<&str, Vec<&NodeName>> = BTreeMap::new();
    for node in &fleet.nodes_without_layers {
        by_reason.entry(&node.reason).or_default().push(&node.name);
    }
    let mut lines = Vec::new();
    for (reason, names) in by_reason {
        let nodes = count(names.len(), "Node");
        let verb = if names.len() == 1 { "lacks" } else { "lack" };
        lines.push(format!("{YELLOW}{nodes} {verb} layers ({reason}){YELLOW:#}: see aws-ccm explain {}", names[0]));
        if list_all {
            lines.extend(names.iter().map(|name| format!("   {name}")));
        }
    }
    lines
}
