//! A value that tasks can wait on. tokio's `watch` channel does the same, but wakes its waiters in a random order.

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A `T`, and the tasks that wait for it to change.
#[derive(Default)]
pub struct Observed<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Observed<T> {
    /// Returns what `look` finds in the value.
    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.value.lock())
    }

    /// Changes the value, and has every waiter look at it again.
    pub fn change(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.value.lock());
        self.changed.notify_waiters();
    }

    /// Waits until the value is as `reached` wants it.
    pub async fn until(&self, reached: impl Fn(&T) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.read(&reached) {
                return;
            }
            changed.await;
        }
    }
}
