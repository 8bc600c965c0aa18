//! The workloads and the idle Nodes that are at risk, for a terminal.

use std::time::Duration;

use jiff::Timestamp;

use super::{health, table};
use crate::{
    fleet::risk::{NodeAtRisk, Risks},
    model::time,
    text,
};

/// How many Nodes are named for one workload. When a block ends, a job can have thousands.
const NODES_SHOWN: usize = 8;

pub fn render(risks: &Risks, within: Duration, now: Timestamp) -> String {
    let mut rows = vec![["WORKLOAD", "PODS", "NODE", "ENDS", "WHY"].map(String::from).to_vec()];
    for found in &risks.workloads {
        let mut first_cells = vec![found.workload.to_string(), found.pods.to_string()];
        for node in found.nodes.iter().take(NODES_SHOWN) {
            rows.push([std::mem::replace(&mut first_cells, vec![String::new(); 2]), node_cells(node, now)].concat());
        }
        if found.nodes.len() > NODES_SHOWN {
            let more = format!("and {} more, which -o json names", found.nodes.len() - NODES_SHOWN);
            rows.push(vec![String::new(), String::new(), more]);
        }
    }
    let mut output = if risks.workloads.is_empty() {
        format!("No workload is on a Node that is impaired, or that ends within {}.\n", time::brief(within))
    } else {
        table::render(&rows)
    };

    if !risks.idle_nodes.is_empty() {
        let mut rows = vec![["NODE", "ENDS", "WHY"].map(String::from).to_vec()];
        rows.extend(risks.idle_nodes.iter().map(|node| node_cells(node, now)));
        output += &format!("\nAt risk with no workload, and so free to be repaired now:\n{}", table::render(&rows));
    }
    output
}

fn node_cells(node: &NodeAtRisk, now: Timestamp) -> Vec<String> {
    let ends = node.available_until.map(|date| health::time_left(date, now));
    let doubt = if node.has_an_unchecked_fault { " (the fault cannot be checked now)" } else { "" };
    vec![node.name.to_string(), table::or_dash(ends), text::list(&node.causes) + doubt]
}
