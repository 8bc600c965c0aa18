//! Telling controllers which Nodes to look at again. A slow reader delays nobody and costs one entry per Node at most.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::ids::NodeName;

#[derive(Default)]
pub struct Inbox {
    names: Mutex<BTreeSet<NodeName>>,
    arrived: Notify,
}

impl Inbox {
    pub fn put(&self, name: &NodeName) {
        self.names.lock().insert(name.clone());
        self.arrived.notify_one();
    }

    /// Waits for at least one name, and takes all. Nothing is lost if this is cancelled.
    pub async fn take(&self) -> BTreeSet<NodeName> {
        loop {
            let names = std::mem::take(&mut *self.names.lock());
            if !names.is_empty() {
                return names;
            }
            self.arrived.notified().await;
        }
    }
}

/// Sends to every subscribed inbox.
#[derive(Default)]
pub struct Subscribers(Mutex<Vec<Arc<Inbox>>>);

impl Subscribers {
    pub fn subscribe(&self, inbox: Arc<Inbox>) {
        self.0.lock().push(inbox);
    }

    pub fn send(&self, name: &NodeName) {
        self.0.lock().iter().for_each(|inbox| inbox.put(name));
    }
}
