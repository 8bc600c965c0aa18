//! Many Services get their load balancers at once, and then one more Node joins them all.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Options, seconds};
use crate::sandbox::{Sandbox, wait};

const SERVICES: &str = "/api/v1/namespaces/default/services";

pub fn measure(sandbox: &Sandbox, options: &Options) -> Value {
    sandbox.ec2.lay_out_vpc();
    let _controller = sandbox.spawn(sandbox.controller(&["--controllers=*,service,-route"]).args(&options.flags));
    sandbox.see_one_through();

    let create = phase(sandbox, || {
        for number in 0..options.services {
            let kind = if number % 2 == 0 { "nlb" } else { "classic" };
            let annotations = json!({ "service.beta.kubernetes.io/aws-load-balancer-type": kind });
            let metadata = json!({ "name": format!("web-{number}"), "annotations": annotations });
            let spec = json!({ "type": "LoadBalancer", "ports": [{ "port": 80 }] });
            sandbox.api.must("POST", SERVICES, &json!({ "metadata": metadata, "spec": spec }));
        }
        wait::within(3600, "every hostname", || {
            let is_served = |service: &&Value| service["status"]["loadBalancer"]["ingress"].is_array();
            sandbox.api.list(SERVICES).iter().filter(is_served).count() == options.services
        });
    });
    let join = phase(sandbox, || {
        let id = sandbox.join("m5.large").id;
        wait::within(3600, "the Node to be a target of all", || {
            let aws = &sandbox.ec2.cloud().elb.now;
            aws.classics.values().all(|classic| classic.instances.contains(&id))
                && aws.target_groups.values().all(|group| group.targets.contains(&id))
        });
    });
    json!({ "create": create, "one_node_joins": join })
}

/// The calls include those that come soon after.
fn phase(sandbox: &Sandbox, work: impl FnOnce()) -> Value {
    let calls_before = sandbox.ec2.cloud().calls.len();
    let started = Instant::now();
    work();
    let took = started.elapsed();
    std::thread::sleep(Duration::from_secs(3));
    json!({ "seconds": seconds(took), "calls": sandbox.ec2.cloud().calls.len() - calls_before })
}
