//! Reading the subnets of a VPC, and which of them are public.

use std::collections::BTreeSet;

use aws_sdk_ec2::{
    operation::{describe_route_tables::DescribeRouteTablesOutput, describe_subnets::DescribeSubnetsOutput},
    types as sdk,
};

use super::{Ec2, LARGEST_PAGE, LARGEST_TABLE_PAGE, convert, filter};
use crate::{
    aws::paging::Page,
    model::{
        action::Action,
        aws_error::{AwsError, ErrorKind},
        balancer::subnet::{Subnet, VpcLayout},
        ids::{VpcId, Zone},
    },
};

impl Ec2 {
    pub async fn subnets(&self, vpc: &VpcId) -> Result<Vec<Subnet>, AwsError> {
        let request = self.sdk.describe_subnets().filters(filter("vpc-id", [vpc]));
        let page =
            |reply: &DescribeSubnetsOutput| Page::new(reply.subnets().iter().filter_map(subnet), reply.next_token());
        self.caller
            .read_all(
                Action::DescribeSubnets,
                LARGEST_PAGE,
                |cursor, size| request.clone().set_next_token(cursor).max_results(size).send(),
                page,
            )
            .await
    }

    pub async fn layout(&self, vpc: &VpcId) -> Result<VpcLayout, AwsError> {
        let request = self.sdk.describe_route_tables().filters(filter("vpc-id", [vpc]));
        let page = |reply: &DescribeRouteTablesOutput| Page::new(reply.route_tables().to_vec(), reply.next_token());
        let tables = self.caller.read_all(
            Action::DescribeRouteTables,
            LARGEST_TABLE_PAGE,
            |cursor, size| request.clone().set_next_token(cursor).max_results(size).send(),
            page,
        );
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
        let reply = match self
            .caller
            .read(Action::DescribeAvailabilityZones, || self.sdk.describe_availability_zones().send())
            .await
        {
            // Older IAM policies lack the action.
            Err(error) if error.kind() == ErrorKind::Unauthorized => return Ok(BTreeSet::new()),
            outcome => outcome?,
        };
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
    Some(Subnet {
        id: subnet.subnet_id()?.into(),
        zone: subnet.availability_zone()?.into(),
        range: subnet.cidr_block().and_then(|range| range.parse().ok()),
        tags: convert::tags(subnet.tags()),
    })
}
