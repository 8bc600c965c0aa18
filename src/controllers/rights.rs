//! Holding a controller back until RBAC lets it work. A role without its rights costs nothing but that controller.

use std::time::Duration;

use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::{debug, info, warn};

use super::Context;
use crate::{
    k8s::{ApiError, Connection, Permission},
    model::controller::Controller,
    text, timing,
};

/// A permission, and the connection whose identity must have it.
type NeededRight<'a> = (Permission, &'a Connection);

/// Returns once the controller may follow its objects and, unless this is a dry run, write to them. What it returns
/// keeps a preview from ending.
pub async fn until_granted(
    context: &Context,
    controller: Controller,
    to_read: [NeededRight<'_>; 2],
    to_write: NeededRight<'_>,
    remedy: &str,
) -> TaskTrackerToken {
    let needs: Vec<NeededRight<'_>> =
        to_read.into_iter().chain((!context.settings.dry_run).then_some(to_write)).collect();
    let mut delay = Duration::ZERO;
    let mut has_warned = false;
    loop {
        let work = context.begin_work();
        let (cause, backoff) = match denied(&needs).await {
            Ok(denied) if denied.is_empty() => {
                if has_warned {
                    info!("the rights of {} have been granted", controller.name());
                    context.show_running(controller, true);
                }
                return work;
            }
            Ok(denied) => (format!("it may not {}", text::list(denied)), timing::RIGHTS_BACKOFF),
            Err(error) => (format!("its rights cannot be checked: {error}"), timing::CHANGE_BACKOFF),
        };
        let message = format!("{} does nothing, since {}", controller.name(), text::printable(&cause));
        if !has_warned {
            warn!(remedy, "{message}");
            context.note_idle(controller, format!("{message}. {remedy}"));
        } else {
            debug!("{message}");
        }
        has_warned = true;
        drop(work);
        delay = backoff.next(delay);
        tokio::time::sleep(delay).await;
    }
}

async fn denied<'a>(needs: &'a [NeededRight<'_>]) -> Result<Vec<&'a Permission>, ApiError> {
    let mut denied = Vec::new();
    for (permission, connection) in needs {
        if !permission.is_granted(connection, None).await? {
            denied.push(permission);
        }
    }
    Ok(denied)
}
