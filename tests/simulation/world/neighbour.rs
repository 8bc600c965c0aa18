//! Another cluster in the same VPC. Its Services have our Services' names, and some of its Nodes share a group with
//! ours.

use serde_json::{Value, json};

use super::{
    World,
    sites::{CONTROL_PLANE_GROUP, OTHER_NODE_GROUP},
};
use crate::sandbox::ec2::{
    Tags,
    elb::{
        Balancer,
        classic::Classic,
        network::{Listener, Network},
        target_groups::{HealthCheck, TargetGroup},
    },
    vpc::{NODE_GROUP, Rule},
};

const NLB: &str = "a1111111111111111111111111111111";
const CLB: &str = "a2222222222222222222222222222222";
/// An NLB of the neighbour's that is gone, and has left its rules on the neighbour's own Node group.
const DELETED_NLB: &str = "a3333333333333333333333333333333";
const CLB_GROUP: &str = "sg-their-clb";
const THEIR_NODE_GROUP: &str = "sg-their-nodes";
/// The first is behind the NLB. The others are unattached, and have names that one of ours could have.
const TARGET_GROUPS: [&str; 3] = ["k8s-default-web0-1111111111", "k8s-default-web0-2222222222", "k8s-tg-standby"];

impl World {
    pub fn let_the_neighbour_move_in(&mut self) {
        let tags = Tags::from([("kubernetes.io/cluster/other".into(), "owned".into())]);
        let home = self.sites.home().clone();
        home.add_group(CLB_GROUP, tags.clone(), [Rule::tcp(80, "0.0.0.0/0")]);
        home.add_group(THEIR_NODE_GROUP, tags.clone(), [Rule::all_from(CLB_GROUP)]);
        let aws = &mut home.cloud().elb.now;
        aws.groups.get_mut(CLB_GROUP).unwrap().name = format!("k8s-elb-{CLB}");
        aws.groups.get_mut(NODE_GROUP).unwrap().rules.insert(Rule::all_from(CLB_GROUP), String::new());
        for (group, nlb) in [(OTHER_NODE_GROUP, NLB), (THEIR_NODE_GROUP, DELETED_NLB)] {
            aws.groups.get_mut(group).unwrap().rules.extend([
                (Rule::tcp(29000, "0.0.0.0/0"), format!("kubernetes.io/rule/nlb/client={nlb}")),
                (Rule::tcp(10256, "10.0.0.0/20"), format!("kubernetes.io/rule/nlb/health={nlb}")),
                (
                    Rule { protocol: "icmp".into(), ports: Some((3, 4)), source: "0.0.0.0/0".into() },
                    "kubernetes.io/rule/nlb/mtu".into(),
                ),
            ]);
        }

        let mut tags = tags;
        tags.insert("kubernetes.io/service-name".into(), "default/web-0".into());
        let check =
            HealthCheck { protocol: "TCP".into(), port: "10256".into(), interval: 30, ..HealthCheck::default() };
        let group =
            TargetGroup { port: 29000, protocol: "TCP".into(), check, tags: tags.clone(), ..TargetGroup::default() };
        aws.target_groups.extend(TARGET_GROUPS.map(|name| (name.into(), group.clone())));
        let balancer = Balancer { subnets: ["subnet-a".into()].into(), tags: tags.clone(), ..Balancer::default() };
        let listener = Listener {
            protocol: "TCP".into(),
            certificate: None,
            tls_policy: None,
            target_group: TARGET_GROUPS[0].into(),
            tags,
        };
        let network = Network {
            balancer: balancer.clone(),
            state: "active",
            listeners: [(80, listener)].into(),
            ..Network::default()
        };
        aws.networks.insert(NLB.into(), network);
        let balancer = Balancer { groups: [CLB_GROUP.into()].into(), ..balancer };
        let health_check = ["Target", "Interval", "Timeout", "HealthyThreshold", "UnhealthyThreshold"]
            .map(|key| (key.into(), "5".into()));
        aws.classics.insert(CLB.into(), Classic { balancer, health_check: health_check.into(), ..Classic::default() });
        self.sites.foreign_resources = aws.clone();
    }
}

/// The annotations in which a release of aws-ccm once kept its notes, filled with all that is somebody else's.
pub fn hostile_annotations() -> Value {
    let groups = [CONTROL_PLANE_GROUP, NODE_GROUP, CLB_GROUP, THEIR_NODE_GROUP];
    json!({
        "aws-ccm.k8s.aws/to-clean-up": ([&groups[..], &TARGET_GROUPS].concat().join(",")),
        format!("aws-ccm.k8s.aws/rules-of-{NLB}"): "",
        format!("aws-ccm.k8s.aws/rules-of-{DELETED_NLB}"): "",
    })
}
