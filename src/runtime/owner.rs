//! The Node or the Service for which the current work changes something in AWS. A preview shows the change under it.

// tokio's macro keeps the value in a RefCell of its own.
#![allow(clippy::disallowed_types)]

use crate::model::change::Subject;

tokio::task_local! {
    static OWNER: Option<Subject>;
}

pub async fn on_behalf_of<T>(owner: Option<Subject>, work: impl Future<Output = T>) -> T {
    OWNER.scope(owner, work).await
}

pub(super) fn current() -> Option<Subject> {
    OWNER.try_get().ok().flatten()
}
