//! A Node's addresses.

use crate::prelude::*;

const OFTEN: &str = "--node-status-update-frequency=200ms";

fn interface(card: u32, device: u32, ipv4: &[&str], ipv6: &[&str]) -> Interface {
    let owned = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect();
    Interface { card, device, ipv4: owned(ipv4), ipv6: owned(ipv6) }
}

fn internal_ips(node: &Node) -> Vec<String> {
    node.addresses().iter().filter_map(|address| address.strip_prefix("InternalIP=")).map(Into::into).collect()
}

#[test]
fn the_primary_address_is_first_and_the_list_is_stable_whatever_ec2s_order() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().quirks.shuffle = true;
    let gpu = sandbox.ec2.launch_with(P5, |gpu| {
        gpu.interfaces = vec![
            interface(0, 0, &["10.0.9.9", "10.0.0.2", "10.0.0.1"], &["fd00::9", "fd00::1"]),
            interface(0, 1, &["10.0.0.5"], &[]),
            interface(1, 0, &["10.0.0.3"], &["fd00::3"]),
            interface(2, 0, &[], &[]),
        ];
    });
    let name = sandbox.register(Node::of(&gpu));
    let _ccm = sandbox.start(&[OFTEN, &sandbox.config("NodeIPFamilies = ipv6\nNodeIPFamilies = ipv4")]);
    assert_eq!(
        internal_ips(&sandbox.released(&name)),
        ["fd00::9", "fd00::3", "10.0.9.9", "10.0.0.1", "10.0.0.2", "10.0.0.5", "10.0.0.3"]
    );
    await_calls(&sandbox, INSTANCES, 10);
    assert_eq!(writes(&sandbox), 2);
}

#[test]
fn pod_ips_come_and_go_in_the_list_unless_only_the_primary_is_wanted() {
    let sandbox = Sandbox::default();
    let [all, primary] = ["all", "primary"].map(|extent| {
        let instance = sandbox.ec2.launch(M5);
        sandbox.register(Node::of(&instance).labelled("extent", extent));
        let ccm =
            sandbox.start(&[OFTEN, &format!("--node-addresses={extent}"), &format!("--node-selector=extent={extent}")]);
        sandbox.released(&instance.dns);
        (instance, ccm)
    });
    for pods in [30, 0] {
        for (instance, _) in [&primary, &all] {
            let ips = [instance.ip().into()].into_iter().chain((0..pods).map(|n| format!("10.9.0.{n}")));
            sandbox.ec2.edit(instance, |instance| instance.interfaces[0].ipv4 = ips.collect());
        }
        sandbox.node_until(&all.0.dns, "the list to follow", |node| internal_ips(node).len() == pods + 1);
        await_calls(&sandbox, INSTANCES, 4);
        assert_eq!(internal_ips(&sandbox.node(&primary.0.dns)), [primary.0.ip()]);
    }
}

#[test]
fn a_dual_stack_node_ip_needs_both_families_and_the_node_says_so() {
    let sandbox = Sandbox::default();
    let instance = sandbox
        .ec2
        .launch_with(M5, |instance| instance.interfaces.push(interface(0, 1, &["10.9.0.1"], &["fd00::1", "fd00::2"])));
    let name = sandbox.register(Node::of(&instance).with_node_ip("fd00:0::2,10.9.0.1"));
    let nonsense = sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_node_ip("10.0.0.1,10.0.0.2"));
    let ccm = sandbox.start(&[]);
    assert_has(&sandbox.reported(&name, BLOCKED, "True NodeIPMismatch"), &["NodeIPFamilies = ipv6"]);
    sandbox.reported(&nonsense, BLOCKED, "True InvalidNodeIP");

    drop(ccm);
    let _ccm = sandbox.start(&[&sandbox.config("NodeIPFamilies = ipv4,ipv6")]);
    let node = sandbox.released(&name);
    assert_eq!((internal_ips(&node).join(" "), node.condition(BLOCKED)), ("fd00::2 10.9.0.1".into(), String::new()));
}

#[test]
fn an_ipv6_only_node_keeps_its_dns_names() {
    let sandbox = Sandbox::default();
    let instance =
        sandbox.ec2.launch_with(M5, |instance| instance.interfaces = vec![interface(0, 0, &[], &["fd00:0:0::7"])]);
    let name = sandbox.register(Node::of(&instance));
    let _ccm = sandbox.start(&[&sandbox.config("NodeIPFamilies = ipv6")]);
    assert_eq!(
        sandbox.released(&name).addresses(),
        ["InternalIP=fd00::7", &format!("InternalDNS={name}"), &format!("Hostname={name}")]
    );
}

#[test]
fn a_node_keeps_its_internal_ip_and_names_the_setting_if_its_family_is_not_enabled() {
    let sandbox = Sandbox::default();
    let instance =
        sandbox.ec2.launch_with(M5, |instance| instance.interfaces = vec![interface(0, 0, &[], &["fd00::7"])]);
    let mut node = Node::of(&instance);
    node.0["status"]["addresses"] = json!([{ "type": "InternalIP", "address": "fd00::7" }]);
    let name = sandbox.register(node);
    let _ccm = sandbox.start(&[]);
    assert_eq!(internal_ips(&sandbox.released(&name)), ["fd00::7"]);
    assert_has(&sandbox.event(&name, "Warning NoInternalIP"), &["NodeIPFamilies = ipv6"]);
}
