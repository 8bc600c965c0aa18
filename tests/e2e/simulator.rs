//! The simulator takes what AWS takes, also in the forms that only the Go CCM uses. The benchmark relies on that.

use serde_json::Value;

use crate::sandbox::ec2::{
    Ec2,
    elb::{CLASSIC_VERSION, NETWORK_VERSION},
    exchange::Request,
    vpc::NODE_GROUP,
};

const EC2_VERSION: &str = "2016-11-15";

/// The reply, or the error code. The `fields` follow the action's name, and all are separated by spaces.
fn call(ec2: &Ec2, version: &str, fields: &str) -> Result<Value, &'static str> {
    let action = fields.split(' ').next().unwrap();
    let body = format!("Version={version}&Action={}", fields.replace(' ', "&"));
    let reply = ec2.cloud().serve(&Request::parse(|_| None, body.as_bytes())).map_err(|(code, _)| code)?;
    Ok(reply.get(format!("{action}Result")).unwrap_or(&reply).clone())
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap()).collect()
}

fn account() -> Ec2 {
    let ec2 = Ec2::in_memory();
    ec2.lay_out_vpc();
    ec2
}

#[test]
fn a_classic_load_balancer_and_its_policies_are_found_by_name() {
    let ec2 = account();
    let classic = |fields: &str| call(&ec2, CLASSIC_VERSION, fields);
    let listener = ["Protocol=tcp", "LoadBalancerPort=80", "InstanceProtocol=tcp", "InstancePort=30080"];
    let listener = listener.map(|field| format!("Listeners.member.1.{field}")).join(" ");
    for name in ["a", "b"] {
        classic(&format!("CreateLoadBalancer LoadBalancerName={name} Subnets.member.1=subnet-a {listener}")).unwrap();
    }
    let found = classic("DescribeLoadBalancers LoadBalancerNames.member.1=b").unwrap();
    assert_eq!(column(&found["LoadBalancerDescriptions"], "LoadBalancerName"), ["b"]);
    assert_eq!(classic("DescribeLoadBalancers LoadBalancerNames.member.1=c"), Err("LoadBalancerNotFound"));

    let describe_policy = || classic("DescribeLoadBalancerPolicies LoadBalancerName=a PolicyNames.member.1=p");
    assert_eq!(describe_policy(), Err("PolicyNotFound"));
    classic("CreateLoadBalancerPolicy LoadBalancerName=a PolicyName=p").unwrap();
    assert_eq!(column(&describe_policy().unwrap()["PolicyDescriptions"], "PolicyName"), ["p"]);
}

#[test]
fn an_nlb_and_its_target_groups_are_found_by_name_and_a_check_changes_in_part() {
    let ec2 = account();
    let v2 = |fields: &str| call(&ec2, NETWORK_VERSION, fields);
    assert_eq!(v2("DescribeLoadBalancers Names.member.1=a"), Err("LoadBalancerNotFound"));
    let created = v2("CreateLoadBalancer Name=a Subnets.member.1=subnet-a").unwrap();
    let balancer = format!("LoadBalancerArn={}", column(&created["LoadBalancers"], "LoadBalancerArn")[0]);
    let [used, _] = ["used", "spare"].map(|name| {
        let created = v2(&format!("CreateTargetGroup Name={name} Port=30080 Protocol=TCP")).unwrap();
        format!("TargetGroupArn={}", column(&created["TargetGroups"], "TargetGroupArn")[0])
    });
    v2(&format!("CreateListener {balancer} Port=80 Protocol=TCP DefaultActions.member.1.{used}")).unwrap();
    v2(&format!("ModifyTargetGroup {used} HealthyThresholdCount=3")).unwrap();

    let groups = &v2(&format!("DescribeTargetGroups {balancer}")).unwrap()["TargetGroups"];
    assert_eq!(column(groups, "TargetGroupName"), ["used"]);
    assert_eq!([&groups[0]["HealthyThresholdCount"], &groups[0]["HealthCheckIntervalSeconds"]], [3, 30]);
}

#[test]
fn groups_and_subnets_are_found_by_their_ids_and_by_filters() {
    let ec2 = account();
    ec2.add_group("sg-other", [].into(), []);
    for (selection, expected) in [
        ("GroupId.1=sg-other", &["sg-other"][..]),
        ("Filter.1.Name=group-name Filter.1.Value.1=k8s-elb-a", &[]),
        ("Filter.1.Name=ip-permission.group-id Filter.1.Value.1=sg-nodes", &[NODE_GROUP]),
        ("Filter.1.Name=tag-key Filter.1.Value.1=kubernetes.io/cluster/*", &[NODE_GROUP]),
    ] {
        let found = call(&ec2, EC2_VERSION, &format!("DescribeSecurityGroups {selection}")).unwrap();
        assert_eq!(column(&found["securityGroupInfo"], "groupId"), expected, "{selection}");
    }
    assert_eq!(call(&ec2, EC2_VERSION, "DescribeSecurityGroups GroupId.1=sg-none"), Err("InvalidGroup.NotFound"));
    let found = call(&ec2, EC2_VERSION, "DescribeSubnets SubnetId.1=subnet-b").unwrap();
    assert_eq!(column(&found["subnetSet"], "subnetId"), ["subnet-b"]);
}
