//! Reading the subnets of a VPC, and which of them are public.

use std::collections::BTreeSet;

use aws_sdk_ec2::{
    operation::{describe_route_tables::DescribeRouteTablesOutput, describe_subnets::DescribeSubnetsOutput},
    types as sdk,
};

use super::BalancerClient;
use crate::{
    aws::{
        Page,
        ec2::{LARGEST_PAGE, LARGEST_TABLE_PAGE, convert, filter},
    },
    load_balancer::model::subnet::{Subnet, VpcLayout},
    model::{
        action::Action,
        aws_error::AwsError,
        ids::{VpcId, Zone},
    },
};

impl BalancerClient {
    pub async fn subnets(&self, vpc: &VpcId) -> Result<Vec<Subnet>, AwsError> {
        let request = self.ec2.describe_subnets().filters(filter("vpc-id", [vpc]));
        let page =
            |reply: &DescribeSubnetsOutput| Page::new(reply.subnets().iter().filter_map(subnet), reply.next_token());
        let send = |cursor, size| request.clone().set_next_token(cursor).max_results(size).send();
        self.caller.read_all(Action::DescribeSubnets, LARGEST_PAGE, send, page).await
    }

    pub async fn layout(&self, vpc: &VpcId) -> Result<VpcLayout, AwsError> {
        let request = self.ec2.describe_route_tables().filters(filter("vpc-id", [vpc]));
        let page = |reply: &DescribeRouteTablesOutput| Page::new(reply.route_tables().to_vec(), reply.next_token());
        let send = |cursor, size| request.clone().set_next_token(cursor).max_results(size).send();
        let tables = self.caller.read_all(Action::DescribeRouteTables, LARGEST_TABLE_PAGE, send, page);
        let (tables, special_zones) = tokio::join!(tables, self.special_zones());
        let mut layout = VpcLayout { special_zones: special_zones?, ..VpcLayout::default() };
        for table in tables? {
            let is_public =
                table.routes().iter().any(|route| route.gateway_id().is_some_and(|id| id.starts_with("igw")));
            for association in table.associations() {
                if let Some(subnet) = association.subnet_id() {
                    layout.is_public.insert(subnet.into(), is_public);
                }
                if association.main() == Some(true) {
                    layout.is_public_by_default = is_public;
                }
            }
        }
        Ok(layout)
    }

    async fn special_zones(&self) -> Result<BTreeSet<Zone>, AwsError> {
        let send = || self.ec2.describe_availability_zones().send();
        let reply = self.caller.read(Action::DescribeAvailabilityZones, send).await?;
        let is_special =
            |zone: &&sdk::AvailabilityZone| zone.zone_type().is_some_and(|kind| kind != "availability-zone");
        Ok(reply
            .availability_zones()
            .iter()
            .filter(is_special)
            .filter_map(|zone| Some(zone.zone_name()?.into()))
            .collect())
    }
}

fn subnet(subnet: &sdk::Subnet) -> Option<Subnet> {
    // EC2 lists a block before it is ready, and for a while after it has been taken off the subnet. A state that we do
    // not know is no reason to refuse a Service, since ELB checks the subnets too.
    let is_in_use = |block: &&sdk::SubnetIpv6CidrBlockAssociation| {
        use sdk::SubnetCidrBlockStateCode::{Associating, Disassociated, Disassociating, Failed, Failing};
        let state = block.ipv6_cidr_block_state().and_then(|state| state.state());
        !matches!(state, Some(Associating | Disassociating | Disassociated | Failing | Failed))
    };
    let ipv6 =
        subnet.ipv6_cidr_block_association_set().iter().filter(is_in_use).filter_map(|block| block.ipv6_cidr_block());
    Some(Subnet {
        id: subnet.subnet_id()?.into(),
        zone: subnet.availability_zone()?.into(),
        ranges: subnet.cidr_block().into_iter().chain(ipv6).filter_map(|range| range.parse().ok()).collect(),
        is_on_an_outpost: subnet.outpost_arn().is_some_and(|arn| !arn.is_empty()),
        tags: convert::tags(subnet.tags()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::family::Family;

    #[test]
    fn an_ipv6_block_counts_unless_ec2_says_that_it_is_not_in_use() {
        let has_ipv6 = |state: &str| {
            let state = sdk::SubnetCidrBlockState::builder().state(state.into()).build();
            let block = sdk::SubnetIpv6CidrBlockAssociation::builder().ipv6_cidr_block("fd00::/64");
            let listed = sdk::Subnet::builder().subnet_id("subnet-1").availability_zone("us-west-2a");
            let listed = listed.ipv6_cidr_block_association_set(block.ipv6_cidr_block_state(state).build());
            subnet(&listed.build()).unwrap().has(Family::Ipv6)
        };
        assert_eq!(
            ["associated", "unheard-of", "associating", "disassociated"].map(has_ipv6),
            [true, true, false, false]
        );
    }
}
