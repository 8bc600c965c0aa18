//! Manners towards an API server that is overloaded, slow or failing.

use std::time::Duration;

use crate::{
    prelude::*,
    sandbox::interposer::{Interposer, RETRY_AFTER, Request, Verdict},
};

fn refuse_if(refused: bool, code: u16) -> Verdict {
    if refused { Verdict::Refuse(code) } else { Verdict::Pass }
}

#[test]
fn one_retry_after_pauses_all_writes_and_is_not_blamed_on_rbac() {
    let sandbox = Sandbox::default();
    let hop = Interposer::before(&sandbox.plane);
    hop.set_rule(|request| refuse_if(request.method == "PATCH", 429));
    let nodes = fleet(&sandbox, M5, 2);
    let _ccm = sandbox.start(&[&hop.flag, "--concurrent-node-syncs=1"]);
    let event = sandbox.event(&nodes[0].dns, "Warning NodeWriteFailed");
    assert!(event.contains("shedding load") && !event.contains("RBAC"), "{event}");
    let writes = hop.requests(|request| request.method == "PATCH");
    assert!(writes.windows(2).all(|pair| pair[1].at - pair[0].at >= RETRY_AFTER), "{writes:#?}");

    hop.set_rule(|_| Verdict::Pass);
    sandbox.released(&nodes[0].dns);
}

#[test]
fn a_listing_waits_as_it_is_told_and_goes_on_from_the_same_page() {
    let sandbox = Sandbox::default();
    let hop = Interposer::before(&sandbox.plane);
    let mut refusals = 0..2;
    hop.set_rule(move |request| refuse_if(request.path.contains("continue=") && refusals.next().is_some(), 429));
    let nodes = fleet(&sandbox, M5, 30);
    let _ccm = sandbox.start(&[&hop.flag]);
    sandbox.released(&nodes[0].dns);
    let pages = hop.requests(Request::lists_nodes);
    assert_eq!(pages.len(), 4);
    assert!(pages[1..].windows(2).all(|pair| pair[0].path == pair[1].path && pair[1].at - pair[0].at >= RETRY_AFTER));
}

#[test]
fn an_event_is_sent_again_until_it_is_recorded_once() {
    let sandbox = Sandbox::default();
    let hop = Interposer::before(&sandbox.plane);
    let mut verdicts = [Verdict::Refuse(503), Verdict::LoseReply].into_iter();
    let is_event = |request: &Request| request.path.contains("/events");
    hop.set_rule(
        move |request| if is_event(request) { verdicts.next().unwrap_or(Verdict::Pass) } else { Verdict::Pass },
    );
    let name = sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_node_ip("192.0.2.1"));
    let ccm = sandbox.start(&[&hop.flag]);
    wait::until("the third try", || hop.requests(is_event).len() == 3);
    wait::holds(5, "there is one event", || sandbox.events(&name).len() == 1 && hop.requests(is_event).len() == 3);
    assert_eq!(ccm.log().matches("cannot record an event").count(), 1);
}

#[test]
fn a_refused_write_is_reported_whichever_controller_made_it() {
    for controller in ["nodeipam", "tagging", "node-topology", "route"] {
        let sandbox = Sandbox::default();
        let hop = Interposer::before(&sandbox.plane);
        hop.set_rule(|request| refuse_if(request.method == "PATCH", 422));
        let node = Node::of(&sandbox.ec2.launch(P5)).in_service();
        let name = sandbox.register(if controller == "route" { node.with_pod_cidrs(&["10.244.0.0/24"]) } else { node });
        let flags = ["--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16", "--tags=a=b", &hop.flag];
        let _ccm = sandbox.start(&[&flags[..], &["--controllers", controller]].concat());
        assert_has(&sandbox.event(&name, "Warning NodeWriteFailed"), &["422", "admission"]);
    }
}

#[test]
fn the_lease_is_renewed_with_one_put_and_outlasts_a_slow_api_server() {
    let sandbox = Sandbox::default();
    let hop = Interposer::before(&sandbox.plane);
    let mut ccm = sandbox.start(&[&hop.flag, "--leader-elect"]);
    sandbox.see_one_through();
    let is_lease = |request: &Request| request.path.contains("/leases");
    hop.set_rule(move |request| if is_lease(request) { Verdict::Delay(Duration::from_secs(4)) } else { Verdict::Pass });
    wait::holds(18, "it leads on", || ccm.exit_status().is_none());
    let methods: Vec<_> = hop.requests(is_lease).into_iter().map(|request| request.method).collect();
    assert_eq!(methods[..2], ["GET", "POST"]);
    assert!(methods.len() > 4 && methods[2..].iter().all(|method| method == "PUT"), "{methods:?}");
}

#[test]
fn the_lease_outlasts_a_lost_reply_an_edit_and_its_deletion() {
    const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";
    let sandbox = Sandbox::default();
    let hop = Interposer::before(&sandbox.plane);
    let mut losses = 0..1;
    hop.set_rule(
        move |request| {
            if request.method == "PUT" && losses.next().is_some() { Verdict::LoseReply } else { Verdict::Pass }
        },
    );
    let mut ccm = sandbox.start(&[&hop.flag, "--leader-elect", "--leader-elect-retry-period=200ms"]);
    let await_renewals = || {
        let renewals = || hop.requests(|request| request.method == "PUT").len();
        let wanted = renewals() + 4;
        wait::until("renewals", || renewals() >= wanted);
    };
    await_renewals();
    sandbox.api.must("PATCH", LEASE, &json!({ "metadata": { "labels": { "edited": "yes" } } }));
    await_renewals();
    sandbox.api.must("DELETE", LEASE, &Value::Null);
    await_renewals();
    assert!(ccm.exit_status().is_none() && sandbox.api.get(LEASE).is_some());
}
