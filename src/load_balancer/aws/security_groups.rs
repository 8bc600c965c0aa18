//! Reading and changing security groups.

use std::collections::BTreeSet;

use aws_sdk_ec2::{operation::describe_security_groups::DescribeSecurityGroupsOutput, types as sdk};
use ipnet::IpNet;

use super::{BalancerClient, change};
use crate::{
    aws::{
        Page,
        ec2::{LARGEST_PAGE, MAX_FILTER_VALUES, convert, filter},
        placeholder, unless_done_already,
    },
    load_balancer::model::{
        Pairs,
        security_group::{Rule, Rules, SecurityGroup, Source, Traffic},
        show_pairs,
    },
    model::{
        action::Action,
        aws_error::AwsError,
        change::Verb,
        ids::{SecurityGroupId, VpcId},
    },
    text,
};

impl BalancerClient {
    /// The groups of the VPC, and those of the `others` that exist. A group can be made in one VPC and used in another.
    pub async fn security_groups(
        &self,
        vpc: &VpcId,
        mut others: BTreeSet<SecurityGroupId>,
    ) -> Result<Vec<(SecurityGroup, Rules)>, AwsError> {
        let mut groups = self.groups_matching(filter("vpc-id", [vpc])).await?;
        for (group, _) in &groups {
            others.remove(&group.id);
        }
        // In a filter, `*` and `?` are wildcards.
        others.retain(|id| {
            id.starts_with("sg-") && id.len() < 64 && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        });
        for ids in Vec::from_iter(others).chunks(MAX_FILTER_VALUES) {
            groups.extend(self.groups_matching(filter("group-id", ids)).await?);
        }
        Ok(groups)
    }

    async fn groups_matching(&self, filter: sdk::Filter) -> Result<Vec<(SecurityGroup, Rules)>, AwsError> {
        let request = self.ec2.describe_security_groups().filters(filter);
        let send = |cursor, size| request.clone().set_next_token(cursor).max_results(size).send();
        let page = |reply: &DescribeSecurityGroupsOutput| {
            Page::new(reply.security_groups().iter().filter_map(group), reply.next_token())
        };
        self.caller.read_all(Action::DescribeSecurityGroups, LARGEST_PAGE, send, page).await
    }

    /// Creates a group. Its tags go in the same call, as some IAM policies demand.
    pub async fn create_security_group(&self, vpc: &VpcId, group: &SecurityGroup) -> Result<SecurityGroupId, AwsError> {
        let tags = sdk::TagSpecification::builder()
            .resource_type(sdk::ResourceType::SecurityGroup)
            .set_tags(sdk_tags(&group.tags))
            .build();
        let request = self
            .ec2
            .create_security_group()
            .vpc_id(&**vpc)
            .group_name(&group.name)
            .description(&group.description)
            .tag_specifications(tags);
        let change = change(Verb::Create, "security group", &group.name);
        let reply = self.caller.write(Action::CreateSecurityGroup, change, || request.clone().send()).await?;
        let id = reply.and_then(|reply| reply.group_id).unwrap_or_else(|| placeholder(&group.name));
        Ok(id.as_str().into())
    }

    pub async fn tag_security_group(&self, id: &SecurityGroupId, tags: &Pairs) -> Result<(), AwsError> {
        let send = || self.ec2.create_tags().resources(&**id).set_tags(sdk_tags(tags)).send();
        self.caller
            .write(Action::CreateTags, change(Verb::Set, "tags", id).value(show_pairs(tags)), send)
            .await
            .map(drop)
    }

    pub async fn delete_security_group(&self, id: &SecurityGroupId) -> Result<(), AwsError> {
        let send = || self.ec2.delete_security_group().group_id(&**id).send();
        let outcome = self.caller.write(Action::DeleteSecurityGroup, change(Verb::Delete, "security group", id), send);
        unless_done_already(outcome.await.map(drop), &["InvalidGroup.NotFound"])
    }

    /// Adds all of the rules or none. A rule that exists fails the call, unless it is the only one.
    pub async fn authorize(&self, id: &SecurityGroupId, rules: &Rules) -> Result<(), AwsError> {
        let permissions = rules.iter().map(|(rule, description)| permission(rule, description)).collect();
        let request = self.ec2.authorize_security_group_ingress().group_id(&**id).set_ip_permissions(Some(permissions));
        let change = change(Verb::Add, "rules", id).value(text::list(rules.keys()));
        let outcome = self.caller.write(Action::AuthorizeSecurityGroupIngress, change, || request.clone().send()).await;
        unless_done_already(outcome.map(drop), if rules.len() == 1 { &["InvalidPermission.Duplicate"] } else { &[] })
    }

    /// Revokes one rule, since a rule that is gone already would fail a call for several.
    pub async fn revoke(&self, id: &SecurityGroupId, rule: &Rule) -> Result<(), AwsError> {
        let request = self.ec2.revoke_security_group_ingress().group_id(&**id).ip_permissions(permission(rule, ""));
        let change = change(Verb::Remove, "rule", id).old(rule).disruptive(true);
        let outcome = self.caller.write(Action::RevokeSecurityGroupIngress, change, || request.clone().send()).await;
        unless_done_already(outcome.map(drop), &["InvalidPermission.NotFound", "InvalidGroup.NotFound"])
    }
}

fn sdk_tags(tags: &Pairs) -> Option<Vec<sdk::Tag>> {
    Some(tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build()).collect())
}

fn group(found: &sdk::SecurityGroup) -> Option<(SecurityGroup, Rules)> {
    let group = SecurityGroup {
        id: found.group_id()?.into(),
        name: found.group_name()?.into(),
        description: found.description().unwrap_or_default().into(),
        tags: convert::tags(found.tags()),
    };
    Some((group, found.ip_permissions().iter().flat_map(rules).collect()))
}

/// Splits a permission into one rule for each of its sources.
fn rules(permission: &sdk::IpPermission) -> impl Iterator<Item = (Rule, String)> {
    let range = |cidr: Option<&str>| cidr?.parse().ok().map(Source::Range);
    let ipv4 = permission.ip_ranges().iter().map(move |entry| (range(entry.cidr_ip()), entry.description()));
    let ipv6 = permission.ipv6_ranges().iter().map(move |entry| (range(entry.cidr_ipv6()), entry.description()));
    let groups = (permission.user_id_group_pairs().iter())
        .map(|entry| (entry.group_id().map(|id| Source::Group(id.into())), entry.description()));
    let lists = (permission.prefix_list_ids().iter())
        .map(|entry| (entry.prefix_list_id().map(|id| Source::PrefixList(id.into())), entry.description()));
    ipv4.chain(ipv6).chain(groups).chain(lists).filter_map(|(source, description)| {
        let source = source?;
        Some((Rule { traffic: traffic(permission, &source), source }, description.unwrap_or_default().into()))
    })
}

fn traffic(permission: &sdk::IpPermission, source: &Source) -> Traffic {
    let is_ipv6 = matches!(source, Source::Range(IpNet::V6(_)));
    match (permission.ip_protocol().unwrap_or_default(), permission.from_port(), permission.to_port()) {
        ("-1", _, _) => Traffic::All,
        ("tcp", Some(from), Some(to)) if from == to => Traffic::Tcp(from),
        ("udp", Some(from), Some(to)) if from == to => Traffic::Udp(from),
        ("icmp", Some(3), Some(4)) if !is_ipv6 => Traffic::PathMtu,
        ("icmpv6" | "58", Some(2), Some(-1)) if is_ipv6 => Traffic::PathMtu,
        (protocol, from, to) => Traffic::Other { protocol: protocol.into(), from, to },
    }
}

fn permission(rule: &Rule, description: &str) -> sdk::IpPermission {
    let (protocol, from, to) = match rule.traffic {
        Traffic::All => ("-1", None, None),
        Traffic::Tcp(port) => ("tcp", Some(port), Some(port)),
        Traffic::Udp(port) => ("udp", Some(port), Some(port)),
        Traffic::PathMtu if rule.is_ipv6() => ("icmpv6", Some(2), Some(-1)),
        Traffic::PathMtu => ("icmp", Some(3), Some(4)),
        Traffic::Other { ref protocol, from, to } => (&**protocol, from, to),
    };
    let permission = sdk::IpPermission::builder().ip_protocol(protocol).set_from_port(from).set_to_port(to);
    let description = convert::text(Some(description));
    let permission = match &rule.source {
        Source::Range(IpNet::V4(range)) => permission
            .ip_ranges(sdk::IpRange::builder().cidr_ip(range.to_string()).set_description(description).build()),
        Source::Range(IpNet::V6(range)) => permission
            .ipv6_ranges(sdk::Ipv6Range::builder().cidr_ipv6(range.to_string()).set_description(description).build()),
        Source::Group(id) => permission
            .user_id_group_pairs(sdk::UserIdGroupPair::builder().group_id(&**id).set_description(description).build()),
        Source::PrefixList(id) => permission.prefix_list_ids(sdk::PrefixListId::builder().prefix_list_id(id).build()),
    };
    permission.build()
}
