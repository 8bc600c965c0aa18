//! Many Services get their load balancers at once, and then one more Node joins them all. ELB has its published
//! buckets.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Options, cpu_time, seconds};
use crate::sandbox::{
    Ccm, Sandbox,
    ec2::{elb, vpc::Rule},
    wait,
};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const RULES_PER_UNRELATED_GROUP: usize = 60;

pub fn measure(sandbox: &Sandbox, options: &Options) -> Value {
    lay_out_account(sandbox, options);
    sandbox.ec2.cloud().elb.enforce_buckets();
    let controller = sandbox.spawn(sandbox.controller(&["--controllers=*,-route"]).args(&options.flags));
    sandbox.see_one_through();

    let create = phase(sandbox, &controller, || serve(sandbox, options.services, ""));
    // A new leader has just read everything, so no routine check falls into the next phase.
    drop(controller);
    let controller = sandbox.spawn(sandbox.controller(&["--controllers=*,-route"]).args(&options.flags));
    let take_over = phase(sandbox, &controller, || {
        let read = || {
            sandbox.ec2.calls("DescribeLoadBalancerAttributes").into_iter().filter(|call| call.outcome == "ok").count()
        };
        let before = read();
        wait::within(3600, "every load balancer to be read", || read() >= before + options.services);
    });
    let join = phase(sandbox, &controller, || {
        let id = sandbox.join("m5.large").id;
        wait::within(3600, "the Node to be a target of all", || {
            let aws = &sandbox.ec2.cloud().elb.now;
            aws.classics.values().all(|classic| classic.instances.contains(&id))
                && aws.target_groups.values().all(|group| group.targets.contains(&id))
        });
    });
    json!({ "create": create, "take_over": take_over, "one_node_joins": join })
}

/// Creates Services, half of each kind, whose targets have the `node_labels`. Returns once each has its hostname.
pub fn serve(sandbox: &Sandbox, count: usize, node_labels: &str) {
    for number in 0..count {
        let annotations = json!({
            "service.beta.kubernetes.io/aws-load-balancer-type": if number % 2 == 0 { "nlb" } else { "classic" },
            "service.beta.kubernetes.io/aws-load-balancer-target-node-labels": node_labels,
        });
        let metadata = json!({ "name": format!("web-{number}"), "annotations": annotations });
        let spec = json!({ "type": "LoadBalancer", "ports": [{ "port": 80 }] });
        sandbox.api.must("POST", SERVICES, &json!({ "metadata": metadata, "spec": spec }));
    }
    wait::within(3600, "every hostname", || {
        std::thread::sleep(Duration::from_millis(500));
        let is_served = |service: &&Value| service["status"]["loadBalancer"]["ingress"].is_array();
        sandbox.api.list(SERVICES).iter().filter(is_served).count() == count
    });
}

/// The quota of rules is raised, since the default would not hold the rules of so many Services.
pub fn lay_out_account(sandbox: &Sandbox, options: &Options) {
    sandbox.ec2.lay_out_vpc();
    for number in 0..options.unrelated_rules / RULES_PER_UNRELATED_GROUP {
        let rules = (1000..).take(RULES_PER_UNRELATED_GROUP).map(|port| Rule::tcp(port, "172.16.0.0/12"));
        sandbox.ec2.add_group(&format!("sg-unrelated-{number}"), [].into(), rules);
    }
    let elb = &mut sandbox.ec2.cloud().elb;
    elb.page_size = 400;
    elb.rules_per_group = 1000;
}

/// The calls and the CPU time include what comes soon after the `work`.
fn phase(sandbox: &Sandbox, controller: &Ccm, work: impl FnOnce()) -> Value {
    let (calls_before, cpu_before) = (sandbox.ec2.cloud().calls.len(), cpu_time(controller));
    let started = Instant::now();
    work();
    let took = started.elapsed();
    std::thread::sleep(Duration::from_secs(3));
    let calls = sandbox.ec2.cloud().calls[calls_before..].to_vec();
    json!({
        "seconds": seconds(took),
        "cpu_s": cpu_time(controller).zip(cpu_before).map(|(after, before)| seconds(after - before)),
        "calls": calls.len(),
        "writes": calls.iter().filter(|call| call.is_write()).count(),
        "throttled": calls.iter().filter(|call| call.outcome == elb::THROTTLED).count(),
    })
}
