//! Telling a controller which objects to look at again. A slow reader delays nobody, and costs one entry for each
//! object at most.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The keys of the objects for which there is news.
pub struct Inbox<K> {
    keys: Mutex<BTreeSet<K>>,
    arrived: Notify,
}

impl<K> Default for Inbox<K> {
    fn default() -> Self {
        Self { keys: Mutex::default(), arrived: Notify::new() }
    }
}

impl<K: Clone + Ord> Inbox<K> {
    pub fn put(&self, key: &K) {
        self.keys.lock().insert(key.clone());
        self.arrived.notify_one();
    }

    /// Waits for at least one key, and takes all. Nothing is lost if this is cancelled.
    pub async fn take(&self) -> BTreeSet<K> {
        loop {
            let keys = std::mem::take(&mut *self.keys.lock());
            if !keys.is_empty() {
                return keys;
            }
            self.arrived.notified().await;
        }
    }
}

/// The inboxes that want the news from one source.
pub struct Subscribers<K>(Mutex<Vec<Arc<Inbox<K>>>>);

impl<K> Default for Subscribers<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Ord> Subscribers<K> {
    pub fn subscribe(&self, inbox: Arc<Inbox<K>>) {
        self.0.lock().push(inbox);
    }

    pub fn send(&self, key: &K) {
        for inbox in self.0.lock().iter() {
            inbox.put(key);
        }
    }
}
