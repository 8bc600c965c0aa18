//! The fleet drawn for a terminal.

use std::collections::{BTreeMap, BTreeSet};

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;

use super::{health, omissions, short_name, table};
use crate::{
    fleet::{
        fit::Fit,
        job::Job,
        member::Member,
        tree::{Fleet, Switch, Totals},
    },
    model::ids::NodeName,
    text::{self, count},
};

/// The most rows that the tree takes by default, which is about two screens. Deeper layers are then left out.
const MAX_ROWS: usize = 80;
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();

/// What the drawn tree shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    pub nodes: bool,
    /// The lowest layer to draw.
    pub depth: Option<usize>,
    pub fit: Option<&'a Fit>,
    /// The job to show. With a job, the columns count its pods and not what is free.
    pub job: Option<&'a Job>,
}

/// A line of the tree, and the Nodes that it stands for.
struct Row<'a> {
    label: String,
    members: Vec<&'a Member>,
    is_node: bool,
    note: String,
}

/// What hangs on a row.
enum Branch<'a> {
    Switch(&'a Switch),
    /// Nodes of one type, in one UltraServer or in none.
    Run(&'a [Member]),
    Node(&'a Member),
}

struct Drawing<'a> {
    options: Options<'a>,
    depth: usize,
    chosen: BTreeSet<&'a NodeName>,
    rows: Vec<Row<'a>>,
}

pub fn render(fleet: &Fleet, options: Options<'_>, now: Timestamp) -> String {
    // UltraServers lie one below the last layer.
    let deepest = fleet.members().map(|member| member.layers.len() + 1).max().unwrap_or(0);
    let is_readable = |depth: &usize| options.nodes || rows(fleet, options, *depth).len() <= MAX_ROWS;
    let depth = options.depth.unwrap_or_else(|| (1..=deepest).rev().find(is_readable).unwrap_or(0));
    let drawn = rows(fleet, options, depth);

    let mut lines =
        if drawn.is_empty() { vec!["No Node has topology labels.".into()] } else { columns(&drawn, options.job, now) };
    if options.depth.is_none() && drawn.len() < rows(fleet, options, deepest).len() {
        lines.push(format!("{DIM}Drawn down to layer {depth}: --depth {deepest} draws everything{DIM:#}"));
    }
    match options.job {
        Some(job) => lines.push(format!("\n{}", spans(job).trim_end())),
        None => lines.extend(summary(fleet)),
    }
    lines.extend(lacking(fleet, options.nodes));
    lines.join("\n") + "\n"
}

fn rows<'a>(fleet: &'a Fleet, options: Options<'a>, depth: usize) -> Vec<Row<'a>> {
    let chosen = options.fit.iter().flat_map(|fit| &fit.nodes).collect();
    let mut drawing = Drawing { options, depth, chosen, rows: Vec::new() };
    for zone in &fleet.zones {
        drawing.draw(&Branch::Switch(zone), "", "");
    }
    drawing.rows
}

impl<'a> Drawing<'a> {
    fn draw(&mut self, branch: &Branch<'a>, joint: &str, indent: &str) {
        let (name, members): (String, Vec<&Member>) = match *branch {
            Branch::Switch(switch) => (switch.name.clone(), switch.members().collect()),
            Branch::Run(run) => (
                run[0].ultra_server.as_ref().map_or("·".into(), |server| format!("▪ {}", short_name(&server.name))),
                run.iter().collect(),
            ),
            Branch::Node(member) => (member.name.to_string(), vec![member]),
        };
        let picked = members.iter().filter(|member| self.chosen.contains(&member.name)).count();
        self.rows.push(Row {
            label: format!("{joint}{name}"),
            members,
            is_node: matches!(branch, Branch::Node(_)),
            note: self.mark(branch, picked),
        });

        let children = self.children(branch, picked);
        for (index, child) in children.iter().enumerate() {
            let (joint, trunk) = if index + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            self.draw(child, &format!("{indent}{joint}"), &format!("{indent}{trunk}"));
        }
    }

    fn children(&self, branch: &Branch<'a>, picked: usize) -> Vec<Branch<'a>> {
        let nodes = |run: &'a [Member]| run.iter().filter(|_| self.options.nodes).map(Branch::Node);
        let switch = match *branch {
            Branch::Switch(switch) => switch,
            Branch::Run(run) => return nodes(run).collect(),
            Branch::Node(_) => return Vec::new(),
        };
        // The way to a fit is drawn however deep it lies.
        let goes_deeper = switch.layer < self.depth || picked > 0;
        let mut children = Vec::new();
        for run in switch.runs() {
            let needs_a_row = run[0].ultra_server.is_some() || (switch.types.len() > 1 && !self.options.nodes);
            if needs_a_row && goes_deeper {
                children.push(Branch::Run(run));
            } else {
                children.extend(nodes(run));
            }
        }
        if goes_deeper {
            children.extend(switch.switches.iter().map(Branch::Switch));
        }
        children
    }

    /// The fit's mark on a row: "← best fit" on the row that holds the fit, and below that how many of its Nodes each
    /// row has.
    fn mark(&self, branch: &Branch<'_>, picked: usize) -> String {
        let Some(fit) = self.options.fit.filter(|_| picked > 0) else { return String::new() };
        let is_in_one_server = fit.ultra_servers.len() == 1;
        match branch {
            Branch::Node(_) => "←".into(),
            Branch::Run(_) if is_in_one_server && picked == fit.nodes.len() => "← best fit".into(),
            Branch::Switch(switch) if switch.layer + 1 == fit.within.len() && !is_in_one_server => "← best fit".into(),
            Branch::Switch(switch) if switch.layer < fit.within.len() => String::new(),
            Branch::Switch(_) | Branch::Run(_) => format!("← {picked}"),
        }
    }
}

fn columns(rows: &[Row<'_>], job: Option<&Job>, now: Timestamp) -> Vec<String> {
    const FIRST: &str = "ZONE / SWITCH";
    let pods: BTreeMap<&NodeName, u32> =
        job.iter().flat_map(|job| &job.hosts).map(|host| (&host.name, host.pods)).collect();
    let types: Vec<String> = rows.iter().map(|row| type_of(&row.members)).collect();
    let label_width = rows.iter().map(|row| row.label.chars().count()).max().unwrap_or(0).max(FIRST.len());
    let type_width = types.iter().map(String::len).max().unwrap_or(0).max("TYPE".len());

    let last_headings = if job.is_some() { " PODS" } else { " FREE  FREE ACCEL." };
    let mut lines = vec![format!("{BOLD}{FIRST:label_width$}  {:type_width$}  NODES  {last_headings}{BOLD:#}", "TYPE")];
    for (Row { label, members, is_node, note }, instance_type) in rows.iter().zip(types) {
        let (figures, health) = match (is_node, job) {
            (_, Some(_)) => (
                format!(
                    "{:>5}  {:>5}",
                    members.len(),
                    members.iter().filter_map(|member| pods.get(&member.name)).sum::<u32>()
                ),
                health::summary(members.iter().copied(), now),
            ),
            (true, None) => {
                let health = health::of_member(members[0], now);
                let state = omissions::why_not_free(members[0]).unwrap_or("free".into());
                // "impaired" is said once, with its checks.
                (if health.starts_with(&state) { "not free".into() } else { state }, health)
            }
            (false, None) => (free_figures(members), health::summary(members.iter().copied(), now)),
        };
        let mut line = format!("{label:label_width$}  {instance_type:type_width$}  {figures}");
        for (style, text) in [(GREEN, note), (YELLOW, &health)] {
            if !text.is_empty() {
                line += &format!("  {style}{text}{style:#}");
            }
        }
        lines.push(line);
    }
    lines
}

fn type_of(members: &[&Member]) -> String {
    let types: BTreeSet<&str> = members.iter().map(|member| &*member.instance_type).collect();
    if types.len() == 1 { text::list(types) } else { count(types.len(), "type") }
}

/// The cell for the members' free accelerators. Those of different types are not added up.
fn free_figures(members: &[&Member]) -> String {
    let totals = Totals::of(members.iter().copied());
    let is_one_type = members.iter().all(|member| member.instance_type == members[0].instance_type);
    let style = if totals.free_nodes > 0 { GREEN } else { DIM };
    format!(
        "{:>5}  {style}{:>5}{style:#}  {:>11}",
        totals.nodes,
        totals.free_nodes,
        if is_one_type { accelerators(totals) } else { "-".into() }
    )
}

fn accelerators(totals: Totals) -> String {
    if totals.accelerators > 0 { format!("{}/{}", totals.free_accelerators, totals.accelerators) } else { "-".into() }
}

/// The totals of each type, unless the tree's first line has them all and no Node is unavailable.
fn summary(fleet: &Fleet) -> Option<String> {
    let types = Totals::by_type(fleet.members());
    if types.len() < 2 && fleet.zones.len() < 2 && fleet.members().all(|member| member.unavailable_because.is_none()) {
        return None;
    }
    let mut rows = vec![["TYPE", "NODES", "FREE", "FREE ACCEL.", "UNAVAILABLE"].map(String::from).to_vec()];
    for (instance_type, totals) in types {
        let of_type = fleet.members().filter(|member| member.instance_type == instance_type);
        let obstacles: Vec<String> =
            of_type.filter_map(|member| Some(member.unavailable_because.as_ref()?.to_string())).collect();
        let obstacles =
            text::list(omissions::tally(&obstacles).into_iter().map(|(why, nodes)| format!("{nodes} {why}")));
        rows.push(vec![
            instance_type,
            totals.nodes.to_string(),
            totals.free_nodes.to_string(),
            accelerators(totals),
            obstacles,
        ]);
    }
    Some(format!("\n{}", table::render(&rows).trim_end()))
}

fn spans(job: &Job) -> String {
    let mut rows = vec![["LEVEL", "SPANS", "FEWEST POSSIBLE"].map(String::from).to_vec()];
    rows.extend(job.spans.iter().map(|span| vec![span.level.clone(), span.used.to_string(), span.fewest.to_string()]));
    table::render(&rows)
}

fn lacking(fleet: &Fleet, list_all: bool) -> Vec<String> {
    let mut by_reason: BTreeMap<&str, Vec<&NodeName>> = BTreeMap::new();
    for node in &fleet.nodes_without_layers {
        by_reason.entry(&node.reason).or_default().push(&node.name);
    }
    let mut lines = Vec::new();
    for (reason, names) in by_reason {
        let verb = if names.len() == 1 { "lacks" } else { "lack" };
        lines.push(format!(
            "{YELLOW}{} {verb} layers ({reason}){YELLOW:#}: see aws-ccm explain {}",
            count(names.len(), "Node"),
            names[0]
        ));
        if list_all {
            lines.extend(names.iter().map(|name| format!("   {name}")));
        }
    }
    lines
}
