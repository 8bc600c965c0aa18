//! The Nodes that have left, and who was there to see it. The history is judged by this.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::World;
use crate::{
    replicas::Process,
    sandbox::{memory_api::Change, node::Node},
};

pub const HISTORY: &str = "aws-ccm-history";

/// The deletion of one machine's Node.
pub struct Departure {
    pub name: String,
    /// The ID that its record must have.
    pub record_id: u64,
    pub at: Instant,
    /// The processes that had been told of the Node by then.
    pub witnesses: Vec<Arc<Process>>,
    pub is_recorded: bool,
}

/// What the invariants of the history need to know of the past.
#[derive(Default)]
pub struct Departures {
    pub all: Vec<Departure>,
    /// The latest holder of the main Lease that keeps the history, and since when it has held the Lease.
    pub keeper: Option<(Arc<Process>, Instant)>,
    /// Until when a fault may be holding the history up.
    pub excused_until: Option<Instant>,
}

/// One row of the history, as far as the invariants read it.
#[derive(Debug, PartialEq)]
pub struct StoredRecord {
    pub id: u64,
    pub kind: String,
    pub node: String,
    pub deleted_by: Option<String>,
    pub faults: Vec<String>,
}

impl Departure {
    pub fn was_seen_by(&self, process: &Arc<Process>) -> bool {
        self.witnesses.iter().any(|witness| Arc::ptr_eq(witness, process))
    }
}

/// Reads version 1 of the format, without the product's help.
pub fn records_in(config_map: Option<&Arc<Value>>) -> Vec<StoredRecord> {
    let Some(stored) = config_map.and_then(|config_map| config_map["data"]["records"].as_str()) else {
        return Vec::new();
    };
    let table: Value = serde_json::from_str(stored).unwrap();
    let text = |position: &Value| table["texts"][position.as_u64().unwrap() as usize].as_str().unwrap().to_owned();
    let record = |row: &Value| StoredRecord {
        id: u64::from_str_radix(row[0].as_str().unwrap(), 16).unwrap(),
        kind: row[1].as_str().unwrap().into(),
        node: text(&row[3]),
        deleted_by: row[9].as_str().map(String::from),
        faults: row[11].as_array().unwrap().iter().map(text).collect(),
    };
    table["rows"].as_array().unwrap().iter().map(record).collect()
}

impl World {
    pub fn history(&self) -> Vec<StoredRecord> {
        records_in(self.api.get("configmaps", "kube-system", HISTORY))
    }

    /// Notes a departure if this change to a Node begins its deletion.
    pub(super) fn note_departure(&mut self, Change { before, after, .. }: &Change) {
        let is_staying = |node: &Arc<Value>| node["metadata"]["deletionTimestamp"].is_null();
        let Some(node) = before.as_ref().filter(|before| is_staying(before) && !after.as_ref().is_some_and(is_staying))
        else {
            return;
        };
        let node = Node(Value::clone(node));
        let Some(machine) = self.machine_of(&node) else { return };
        let registered = self.machines[machine].kubelet.first_node_version;
        let witnesses = self.processes.iter().filter(|process| process.nodes_version.load(Relaxed) >= registered);
        let digest = Sha256::digest(node.0["metadata"]["uid"].as_str().unwrap());
        self.departures.all.push(Departure {
            name: node.name(),
            record_id: u64::from_be_bytes(digest[..8].try_into().unwrap()),
            at: Instant::now(),
            witnesses: witnesses.cloned().collect(),
            is_recorded: false,
        });
    }

    /// Lets the history be late, or lose what a leader has not written, for this long from now.
    pub fn excuse_the_history(&mut self, length: Duration) {
        self.departures.excused_until = self.departures.excused_until.max(Some(Instant::now() + length));
    }

    pub(super) fn note_keeper(&mut self) {
        let keeps_history = |leader: &Arc<Process>| {
            let lease = self.api.get("leases", "kube-system", leader.install.lease).unwrap();
            lease["metadata"]["annotations"]["aws-ccm.k8s.aws/leader"]
                .as_str()
                .unwrap()
                .contains("cloud-node-lifecycle")
        };
        let Some(leader) = self.leader().filter(keeps_history) else { return };
        if !self.departures.keeper.as_ref().is_some_and(|(keeper, _)| Arc::ptr_eq(keeper, &leader)) {
            self.departures.keeper = Some((leader, Instant::now()));
        }
    }
}
