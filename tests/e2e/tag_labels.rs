//! `--tag-labels`, and the label for a placement group's partition.

use crate::prelude::*;

const ROLE: &str = "node-role.kubernetes.io/gpu";
const FLAGS: [&str; 3] = [
    "--tag-labels=team,note,node-role.kubernetes.io/*",
    "--topology-extra-labels=partition",
    "--node-status-update-frequency=1s",
];

fn launch_tagged(sandbox: &Sandbox) -> Instance {
    sandbox.ec2.launch_with(P5, |gpu| {
        let role = format!("k8s.io/cluster-autoscaler/node-template/label/{ROLE}");
        let tags = [(&*role, ""), ("team", "ml"), ("note", "a <b> & c"), ("owner", "ml")];
        gpu.tags.extend(tags.map(|(key, value)| (key.into(), value.into())));
        gpu.partition = Some(3);
    })
}

#[test]
fn labels_come_with_the_untaint_and_go_with_a_cleanup() {
    let sandbox = Sandbox::default();
    let gpu = launch_tagged(&sandbox);
    let ccm = sandbox.start(&FLAGS);
    sandbox.register(Node::of(&gpu));
    let node = sandbox.released(&gpu.dns);
    let keys = [ROLE, "team", "topology.k8s.aws/placement-group-partition", "note", "owner"];
    assert_eq!(keys.map(|key| node.label(key)), [Some(""), Some("ml"), Some("3"), None, None]);
    assert_has(&sandbox.event(&gpu.dns, "Warning InvalidLabelValue"), &["note", "a <b> & c"]);

    drop(ccm);
    crate::inspect::expect(&sandbox, "cleanup", 0, &["team=ml", "annotation aws-ccm.k8s.aws/tag-labels"]);
}

#[test]
fn beside_another_ccm_the_labeler_follows_the_tags() {
    let sandbox = Sandbox::default();
    let gpu = launch_tagged(&sandbox);
    sandbox.register(Node::of(&gpu).in_service());
    let _labeler = sandbox.start(&[&FLAGS[..], &["--controllers=node-topology"]].concat());
    wait::until("the label", || sandbox.node(&gpu.dns).label("team") == Some("ml"));
    sandbox.ec2.cloud().instances.get_mut(&gpu.id).unwrap().tags.remove("team");
    wait::until("the label to go", || sandbox.node(&gpu.dns).label("team").is_none());
    assert_eq!(sandbox.node(&gpu.dns).label(ROLE), Some(""));
}
