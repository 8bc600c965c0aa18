//! The checks of the features that nothing else depends on: the history, and Warnings on pods.

use super::{Checkup, Grade, finding, ok, rbac};
use crate::{
    config::settings::Settings,
    history::store,
    k8s::{Connection, Permission},
    text::{self, count},
};

/// Checks the features that nothing else depends on. `user` is whose rights to check, if not those of whoever runs the
/// command.
pub async fn checks(settings: &Settings, connection: &Connection, user: Option<&str>) -> Vec<Checkup> {
    let mut checks = Vec::new();
    if settings.keeps_history() {
        const NAME: &str = "history";
        checks.push(match lack_of_rights(NAME, &rbac::for_history(settings), connection, user).await {
            Some(check) => check,
            None => match store::read(connection, &settings.namespace).await {
                Ok(records) => ok(NAME, count(records.unwrap_or_default().len(), "record")),
                Err(error) => finding(Grade::Warn, NAME, &error, error.remedy()),
            },
        });
    }
    if settings.warns_pods() {
        const NAME: &str = "pod warnings";
        let lack = lack_of_rights(NAME, &rbac::for_pod_warnings(settings), connection, user).await;
        checks.push(lack.unwrap_or_else(|| ok(NAME, "allowed")));
    }
    if let Some(election) = &settings.election {
        const NAME: &str = "quick handover";
        let lack = lack_of_rights(NAME, &[rbac::for_quick_handover(election)], connection, user).await;
        checks.push(lack.unwrap_or_else(|| ok(NAME, "a standby may watch the Lease")));
    }
    checks
}

/// A warning under the feature's `name`, unless all that it `needs` is granted.
async fn lack_of_rights(
    name: &str,
    needs: &[Permission],
    connection: &Connection,
    user: Option<&str>,
) -> Option<Checkup> {
    let mut missing = Vec::new();
    for permission in needs {
        match permission.is_granted(connection, user).await {
            Ok(true) => {}
            Ok(false) => missing.push(permission),
            Err(error) => {
                let detail = format!("its rights could not be checked: {error}");
                return Some(finding(Grade::Warn, name, detail, "Run doctor as a cluster administrator."));
            }
        }
    }
    let detail = format!("off, since {} may not {}", user.unwrap_or("the current user"), text::list(&missing));
    (!missing.is_empty()).then(|| finding(Grade::Warn, name, detail, "Grant that, as manifests/base does."))
}
