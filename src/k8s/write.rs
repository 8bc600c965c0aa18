//! What every write to Kubernetes has in common: only a leader makes one.

use super::{ApiError, Connection, client::request::Ready};
use crate::{
    model::change::Change,
    runtime::authority::{Authority, NotLeader, Permit},
};

/// Why a write to Kubernetes was not made.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The Node changed or went after the plan was made. Plan again.
    #[error("the Node has changed")]
    Outdated,
    #[error("nothing is deleted until the Nodes have been listed again")]
    StaleCache,
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl Connection {
    /// Waits until the `change` may be sent. The result is `None` in a dry run, which only notes the change.
    pub async fn ready_for<E: From<ApiError> + From<NotLeader>>(
        &self,
        change: &Change,
        authority: &Authority,
    ) -> Result<Option<Ready<'_>>, E> {
        if authority.permit(change)? == Permit::Pretend {
            return Ok(None);
        }
        let ready = self.ready().await?;
        // The rate limit or a new token may have taken longer than the Lease lasts.
        authority.permit(change)?;
        Ok(Some(ready))
    }
}
