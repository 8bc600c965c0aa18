//! Reading and changing security groups.

use aws_sdk_ec2::{operation::describe_security_groups::DescribeSecurityGroupsOutput, types as sdk};

use super::{Ec2, LARGEST_PAGE, convert, filter};
use crate::{
    aws::{
        paging::Page,
        retrying::{placeholder, unless_done_already},
    },
    model::{
        action::Action,
        aws_error::AwsError,
        balancer::{
            Tags,
            security_group::{GroupChange, Origin, Rule, Rules, SecurityGroup, SecurityGroups, Traffic},
        },
        change::{Change, Subject, Verb},
        ids::{SecurityGroupId, VpcId},
    },
};

impl Ec2 {
    pub async fn security_groups(&self, vpc: &VpcId) -> Result<SecurityGroups, AwsError> {
        let request = self.sdk.describe_security_groups().filters(filter("vpc-id", [vpc]));
        let send = |cursor, size| request.clone().set_next_token(cursor).max_results(size).send();
        let page = |reply: &DescribeSecurityGroupsOutput| {
            Page::new(reply.security_groups().iter().filter_map(group), reply.next_token())
        };
        let groups = self.caller.read_all(Action::DescribeSecurityGroups, LARGEST_PAGE, send, page).await?;
        Ok(groups.into_iter().map(|group| (group.id.clone(), group)).collect())
    }

    /// The tags go in the same call, as some IAM policies demand.
    pub async fn create_security_group(&self, vpc: &VpcId, group: &SecurityGroup) -> Result<SecurityGroupId, AwsError> {
        let tags = sdk::TagSpecification::builder()
            .resource_type(sdk::ResourceType::SecurityGroup)
            .set_tags(sdk_tags(&group.tags))
            .build();
        let request = self
            .sdk
            .create_security_group()
            .vpc_id(&**vpc)
            .group_name(&group.name)
            .description(&group.description)
            .tag_specifications(tags);
        let change = Change::new(Verb::Create, "security group", Subject::Resource(group.name.clone()));
        let reply = self.caller.write(Action::CreateSecurityGroup, change, || request.clone().send()).await?;
        let id = reply.and_then(|reply| reply.group_id).unwrap_or_else(|| placeholder(&group.name));
        Ok(id.as_str().into())
    }

    pub async fn change_security_group(&self, change: &GroupChange) -> Result<(), AwsError> {
        macro_rules! send {
            ($action:ident, $request:expr) => {
                self.caller.write(Action::$action, change.describe(), || $request.send()).await.map(drop)
            };
        }
        let sdk = &self.sdk;
        let id = &**change.group();
        match change {
            GroupChange::Authorize(_, rules) => {
                let permissions: Vec<_> =
                    rules.iter().map(|(rule, description)| permission(rule, description)).collect();
                let request = sdk.authorize_security_group_ingress().group_id(id).set_ip_permissions(Some(permissions));
                // One duplicate fails all rules of a call.
                let harmless: &[&str] = if rules.len() == 1 { &["InvalidPermission.Duplicate"] } else { &[] };
                unless_done_already(send!(AuthorizeSecurityGroupIngress, request.clone()), harmless)
            }
            GroupChange::Revoke(_, rule) => {
                let request = sdk.revoke_security_group_ingress().group_id(id).ip_permissions(permission(rule, ""));
                unless_done_already(
                    send!(RevokeSecurityGroupIngress, request.clone()),
                    &["InvalidPermission.NotFound", "InvalidGroup.NotFound"],
                )
            }
            GroupChange::AddTags(_, tags) => {
                send!(CreateTags, sdk.create_tags().resources(id).set_tags(sdk_tags(tags)))
            }
            GroupChange::Delete(_) => unless_done_already(
                send!(DeleteSecurityGroup, sdk.delete_security_group().group_id(id)),
                &["InvalidGroup.NotFound"],
            ),
        }
    }
}

fn sdk_tags(tags: &Tags) -> Option<Vec<sdk::Tag>> {
    Some(tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build()).collect())
}

fn group(group: &sdk::SecurityGroup) -> Option<SecurityGroup> {
    Some(SecurityGroup {
        id: group.group_id()?.into(),
        name: group.group_name()?.into(),
        description: group.description().unwrap_or_default().into(),
        tags: convert::tags(group.tags()),
        rules: group.ip_permissions().iter().flat_map(rules).collect(),
    })
}

/// One for each source. Those for IPv6 are left out, and so left alone.
fn rules(permission: &sdk::IpPermission) -> Rules {
    let traffic = match (permission.ip_protocol().unwrap_or_default(), permission.from_port(), permission.to_port()) {
        ("-1", _, _) => Traffic::All,
        ("tcp", Some(from), Some(to)) if from == to => Traffic::Tcp(from),
        ("udp", Some(from), Some(to)) if from == to => Traffic::Udp(from),
        ("icmp", Some(3), Some(4)) => Traffic::PathMtu,
        (protocol, from, to) => Traffic::Other { protocol: protocol.into(), from, to },
    };
    let ranges = permission
        .ip_ranges()
        .iter()
        .filter_map(|range| Some((Origin::Range(range.cidr_ip()?.parse().ok()?), range.description())));
    let groups = permission
        .user_id_group_pairs()
        .iter()
        .filter_map(|pair| Some((Origin::Group(pair.group_id()?.into()), pair.description())));
    let lists = permission
        .prefix_list_ids()
        .iter()
        .filter_map(|list| Some((Origin::PrefixList(list.prefix_list_id()?.into()), list.description())));
    let rule = |(source, description): (Origin, Option<&str>)| {
        (Rule { traffic: traffic.clone(), source }, description.unwrap_or_default().into())
    };
    ranges.chain(groups).chain(lists).map(rule).collect()
}

fn permission(rule: &Rule, description: &str) -> sdk::IpPermission {
    let (protocol, from, to) = match rule.traffic {
        Traffic::All => ("-1", None, None),
        Traffic::Tcp(port) => ("tcp", Some(port), Some(port)),
        Traffic::Udp(port) => ("udp", Some(port), Some(port)),
        Traffic::PathMtu => ("icmp", Some(3), Some(4)),
        Traffic::Other { ref protocol, from, to } => (&**protocol, from, to),
    };
    let permission = sdk::IpPermission::builder().ip_protocol(protocol).set_from_port(from).set_to_port(to);
    let permission = match &rule.source {
        Origin::Range(range) => permission.ip_ranges(
            sdk::IpRange::builder()
                .cidr_ip(range.to_string())
                .set_description(convert::text(Some(description)))
                .build(),
        ),
        Origin::Group(id) => permission.user_id_group_pairs(sdk::UserIdGroupPair::builder().group_id(&**id).build()),
        Origin::PrefixList(id) => permission.prefix_list_ids(sdk::PrefixListId::builder().prefix_list_id(id).build()),
    };
    permission.build()
}
