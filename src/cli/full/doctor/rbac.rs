//! The Kubernetes permissions that some settings need.

use std::collections::BTreeSet;

use crate::{
    config::settings::{ClientCaSource, ServingSettings, Settings},
    history,
    k8s::Permission,
    model::controller::{Controller, Descriptor},
    plan::lease::Election,
};

pub fn needed(settings: &Settings) -> BTreeSet<Permission> {
    let mut needed = BTreeSet::from([Permission::to("list", "nodes"), Permission::to("watch", "nodes")]);
    if settings.balancers.is_some() {
        needed.extend([Permission::to("list", "services"), Permission::to("watch", "services")]);
    }
    if settings.controllers.contains(&Controller::PodInfo) {
        needed.extend([Permission::to("list", "pods"), Permission::to("watch", "pods")]);
    }
    if !settings.dry_run {
        for controller in &settings.controllers {
            needed.extend(for_controller(controller.descriptor(), settings.api_server.uses_service_accounts));
        }
    }
    if let Some(election) = &settings.election {
        needed.extend(for_lease(election));
    }
    if let Some(serving) = &settings.serving {
        needed.extend(for_serving(serving));
    }
    needed
}

/// The permissions without which the history is not kept, while all else works.
pub fn for_history(settings: &Settings) -> Vec<Permission> {
    let to = |verb| Permission::to(verb, "configmaps").in_namespace(&settings.namespace).named(history::NAME);
    ["get", "create", "patch"].map(to).into()
}

/// The permissions without which pods get no Warnings, while all else works.
pub fn for_pod_warnings(settings: &Settings) -> Vec<Permission> {
    let mut needed = vec![Permission::to("list", "pods"), Permission::to("create", "events")];
    let account = Controller::Health.descriptor().service_account;
    for permission in &mut needed {
        permission.account = settings.api_server.uses_service_accounts.then_some(account);
    }
    needed
}

/// The permission without which a standby notices a change of leader only at its next try.
pub fn for_quick_handover(election: &Election) -> Permission {
    to_leases("watch", election).named(&election.name)
}

fn for_controller(descriptor: &Descriptor, uses_service_account: bool) -> Vec<Permission> {
    let mut needed: Vec<_> = descriptor.rbac.iter().map(|right| Permission::to(right.verb, right.resource)).collect();
    needed.push(Permission::to("create", "events").in_namespace("default"));
    if uses_service_account {
        let account = descriptor.service_account;
        for permission in &mut needed {
            permission.account = Some(account);
        }
        needed.push(Permission::to("create", "serviceaccounts/token").in_namespace("kube-system").named(account));
    }
    needed
}

fn for_lease(election: &Election) -> [Permission; 3] {
    let to = |verb| to_leases(verb, election);
    [to("get").named(&election.name), to("update").named(&election.name), to("create")]
}

fn to_leases(verb: &'static str, election: &Election) -> Permission {
    Permission::to(verb, "leases").in_group("coordination.k8s.io").in_namespace(&election.namespace)
}

/// The permissions of our HTTPS server. A kubeconfig of its own for the reviews names another user, whom we cannot
/// check.
fn for_serving(serving: &ServingSettings) -> Vec<Permission> {
    let mut needed = Vec::new();
    if serving.authentication_kubeconfig.is_none() {
        needed.push(Permission::to("create", "tokenreviews").in_group("authentication.k8s.io"));
        if serving.client_ca == (ClientCaSource::Cluster { is_required: true }) {
            let get = Permission::to("get", "configmaps");
            needed.push(get.in_namespace("kube-system").named("extension-apiserver-authentication"));
        }
    }
    if serving.authorization_kubeconfig.is_none() {
        needed.push(Permission::to("create", "subjectaccessreviews").in_group("authorization.k8s.io"));
    }
    needed
}
