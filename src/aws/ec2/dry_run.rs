//! Asking EC2 whether an action would be allowed, with DryRun calls that change nothing.

use aws_sdk_ec2::types::{AttributeBooleanValue, Tag};

use super::Ec2;
use crate::{
    aws::retrying::unless_done_already,
    model::{
        action::Action,
        aws_error::AwsError,
        ids::{InstanceId, InterfaceId, RouteTableId},
    },
};

/// Real resources to name in a DryRun, since IAM policies are often limited to the cluster's.
#[derive(Debug, Default)]
pub struct SampleResources {
    pub instance: Option<InstanceId>,
    pub interface: Option<InterfaceId>,
    pub table: Option<RouteTableId>,
    pub tag: Option<(String, String)>,
}

impl Ec2 {
    /// Asks EC2 whether the action is allowed. The result is `None` for an action that cannot be tried this way.
    pub async fn dry_run(&self, action: Action, samples: &SampleResources) -> Option<Result<(), AwsError>> {
        // From a range reserved for documentation, should anything ever ignore DryRun.
        const CIDR: &str = "192.0.2.0/24";
        let instance = samples.instance.as_deref().unwrap_or("i-00000000000000000");
        let interface = samples.interface.as_deref().unwrap_or("eni-00000000000000000");
        let table = samples.table.as_deref().unwrap_or("rtb-00000000000000000");
        let (key, value) = samples.tag.clone().unwrap_or_else(|| ("aws-ccm".into(), String::new()));
        let tag = Tag::builder().key(key).value(value).build();
        let off = AttributeBooleanValue::builder().value(false).build();
        let sdk = &self.sdk;
        let token = self.caller.token(action).await;
        macro_rules! dry {
            ($request:expr) => {
                self.caller.read_once(token, $request.dry_run(true).send()).await.map(drop)
            };
        }
        let outcome = match action {
            Action::DescribeInstances => dry!(sdk.describe_instances().max_results(5)),
            Action::DescribeInstanceTopology => dry!(sdk.describe_instance_topology()),
            Action::DescribeAvailabilityZones => dry!(sdk.describe_availability_zones()),
            Action::DescribeInstanceStatus => dry!(sdk.describe_instance_status().max_results(5)),
            Action::DescribeCapacityReservations => dry!(sdk.describe_capacity_reservations()),
            Action::DescribeCapacityBlocks => dry!(sdk.describe_capacity_blocks()),
            Action::DescribeCapacityBlockStatus => dry!(sdk.describe_capacity_block_status()),
            Action::DescribeRouteTables => dry!(sdk.describe_route_tables()),
            Action::CreateRoute => {
                dry!(
                    sdk.create_route()
                        .route_table_id(table)
                        .destination_cidr_block(CIDR)
                        .network_interface_id(interface)
                )
            }
            Action::DeleteRoute => dry!(sdk.delete_route().route_table_id(table).destination_cidr_block(CIDR)),
            Action::ModifyInstanceAttribute => {
                dry!(sdk.modify_instance_attribute().instance_id(instance).source_dest_check(off))
            }
            Action::ModifyNetworkInterfaceAttribute => {
                dry!(sdk.modify_network_interface_attribute().network_interface_id(interface).source_dest_check(off))
            }
            Action::DescribeSubnets => dry!(sdk.describe_subnets()),
            Action::DescribeSecurityGroups => dry!(sdk.describe_security_groups()),
            // Policies often limit these to the tags and the groups of a real request, and load balancers have no
            // DryRun.
            Action::CreateSecurityGroup
            | Action::DeleteSecurityGroup
            | Action::AuthorizeSecurityGroupIngress
            | Action::RevokeSecurityGroupIngress
            | Action::Clb(_)
            | Action::Nlb(_) => return None,
            // No policy can deny it.
            Action::GetCallerIdentity => Ok(()),
            Action::CreateTags => dry!(sdk.create_tags().resources(instance).tags(tag)),
            Action::DeleteTags => dry!(sdk.delete_tags().resources(instance).tags(tag)),
        };
        Some(unless_done_already(outcome, &["DryRunOperation"]))
    }
}
