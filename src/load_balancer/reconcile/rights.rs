//! Waiting for the rights to Services. A role without them belongs to an install that leaves Services to another CCM.

use std::time::Duration;

use tracing::{debug, info, warn};

use crate::{
    controllers::{Context, Work},
    k8s::{ApiError, Connection, Permission},
    model::controller::Controller,
    text, timing,
};

/// Returns once `reader` may follow Services and `writer` may write their status. It keeps a preview from ending.
pub async fn until_granted(context: &Context, reader: &Connection, writer: &Connection) -> Work {
    let mut delay = Duration::ZERO;
    let mut has_warned = false;
    loop {
        let work = context.begin_work();
        let (cause, backoff) = match denied(context, reader, writer).await {
            Ok(denied) if denied.is_empty() => {
                if has_warned {
                    info!("the rights to Services have been granted");
                    context.show_running(Controller::LoadBalancer, true);
                }
                return work;
            }
            Ok(denied) => (format!("it may not {}", text::list(denied)), timing::RIGHTS_BACKOFF),
            Err(error) => (format!("its rights cannot be checked: {error}"), timing::CHANGE_BACKOFF),
        };
        let message = format!("service-lb-controller serves no Service, since {}", text::printable(&cause));
        if !has_warned {
            let remedy =
                "Grant that, as manifests/base does. If another CCM serves Services, add -service to --controllers.";
            warn!(remedy, "{message}");
            context.note_idle(Controller::LoadBalancer, format!("{message}. {remedy}"));
        } else {
            debug!("{message}");
        }
        has_warned = true;
        drop(work);
        delay = backoff.next(delay);
        tokio::time::sleep(delay).await;
    }
}

async fn denied(context: &Context, reader: &Connection, writer: &Connection) -> Result<Vec<Permission>, ApiError> {
    let to_read = ["list", "watch"].map(|verb| (Permission::to(verb, "services"), reader));
    let to_write = (!context.settings.dry_run).then(|| (Permission::to("patch", "services/status"), writer));
    let mut denied = Vec::new();
    for (permission, connection) in to_read.into_iter().chain(to_write) {
        if !permission.is_granted(connection, None).await? {
            denied.push(permission);
        }
    }
    Ok(denied)
}
