//! Reading and changing VPC route tables.

use std::fmt;

use aws_sdk_ec2::types::AttributeBooleanValue;
use ipnet::IpNet;

use super::convert;
use crate::{
    aws::{
        Environment,
        call::{Ec2, Token, filter},
    },
    config::settings::Settings,
    metrics::{METRICS, Source},
    model::{
        aws_error::{Action, AwsError},
        ids::{ClusterId, RouteTableId},
        route::{RouteChange, RouteTable},
        search::Cluster,
    },
};

/// Which route tables are the cluster's.
#[derive(Clone, Debug)]
pub enum TableSelector {
    Id(RouteTableId),
    Tagged(Cluster),
}

impl TableSelector {
    pub fn new(settings: &Settings, environment: &Environment) -> Option<Self> {
        settings.cloud.route_table.clone().map(Self::Id).or_else(|| environment.cluster().map(Self::Tagged))
    }
}

impl fmt::Display for TableSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "the ID {id}"),
            Self::Tagged(cluster) => write!(f, "the tag {}", cluster.id.tag()),
        }
    }
}

impl Ec2 {
    pub async fn route_tables(&self, selector: &TableSelector) -> Result<Vec<RouteTable>, AwsError> {
        let (filters, cluster) = match selector {
            TableSelector::Id(id) => (vec![filter("route-table-id", [id])], None),
            TableSelector::Tagged(Cluster { id, vpc, .. }) => {
                let tagged = filter("tag-key", [&id.tag(), ClusterId::LEGACY_TAG]);
                ([tagged].into_iter().chain(vpc.iter().map(|vpc| filter("vpc-id", [vpc]))).collect(), Some(id))
            }
        };
        let page = async |token, cursor| {
            let request = self.sdk.describe_route_tables().set_filters(Some(filters.clone())).max_results(100);
            let page = self.call(token, request.set_next_token(cursor).send()).await?;
            let ours = page
                .route_tables()
                .iter()
                .filter(|table| cluster.is_none_or(|id| convert::clusters(table.tags()).contains(id)));
            Ok((ours.filter_map(convert::route_table).collect(), page.next_token))
        };
        let mut tables: Vec<RouteTable> = self.pages(self.token(Action::DescribeRouteTables).await, page).await?;
        tables.sort_by(|a, b| a.id.cmp(&b.id));
        METRICS.synced(Source::Routes);
        Ok(tables)
    }

    /// Waits for a token, unless this is a dry run, which has no need of one.
    pub async fn token_for_change(&self, action: Action) -> Token {
        if self.authority.is_dry_run() { Token(action) } else { self.token(action).await }
    }

    pub async fn change_route(&self, token: Token, change: &RouteChange) -> Result<(), AwsError> {
        let ipv4 = |cidr: &IpNet| cidr.addr().is_ipv4().then(|| cidr.to_string());
        let ipv6 = |cidr: &IpNet| cidr.addr().is_ipv6().then(|| cidr.to_string());
        let off = AttributeBooleanValue::builder().value(false).build();
        match change {
            RouteChange::Create { table, cidr, target } => {
                let request =
                    (self.sdk.create_route().route_table_id(&**table).network_interface_id(&*target.interface))
                        .set_destination_cidr_block(ipv4(cidr))
                        .set_destination_ipv6_cidr_block(ipv6(cidr));
                self.mutate(token, change, request.send()).await
            }
            RouteChange::Delete { table, cidr } => {
                let request = (self.sdk.delete_route().route_table_id(&**table))
                    .set_destination_cidr_block(ipv4(cidr))
                    .set_destination_ipv6_cidr_block(ipv6(cidr));
                match self.mutate(token, change, request.send()).await {
                    Err(error) if error.code == "InvalidRoute.NotFound" => Ok(()),
                    outcome => outcome,
                }
            }
            RouteChange::DisableSourceDestCheck { target, only_interface: true } => {
                let request =
                    self.sdk.modify_instance_attribute().instance_id(&*target.instance).source_dest_check(off);
                self.mutate(token, change, request.send()).await
            }
            RouteChange::DisableSourceDestCheck { target, only_interface: false } => {
                let request = self.sdk.modify_network_interface_attribute().network_interface_id(&*target.interface);
                self.mutate(token, change, request.source_dest_check(off).send()).await
            }
        }
    }
}
