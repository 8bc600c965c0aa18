//! Reading and changing VPC route tables.

use std::fmt;

use aws_sdk_ec2::types::{AttributeBooleanValue, Filter, Tag};
use ipnet::IpNet;

use super::{Ec2, LARGEST_TABLE_PAGE, convert, filter};
use crate::{
    aws::{Site, Token, paging::Page, retrying::unless_done_already},
    config::settings::Settings,
    metrics::{METRICS, SyncSource},
    model::{
        action::Action,
        aws_error::AwsError,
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
    pub fn new(settings: &Settings, site: &Site) -> Option<Self> {
        match &settings.cloud.route_table {
            Some(id) => Some(Self::Id(id.clone())),
            None => site.location.cluster().map(Self::Tagged),
        }
    }

    fn filters(&self) -> Vec<Filter> {
        match self {
            Self::Id(id) => vec![filter("route-table-id", [id])],
            Self::Tagged(cluster) => {
                let mut filters = vec![filter("tag-key", [&cluster.id.tag(), ClusterId::LEGACY_TAG])];
                if let Some(vpc) = &cluster.vpc {
                    filters.push(filter("vpc-id", [vpc]));
                }
                filters
            }
        }
    }

    /// The filters also let through tables whose legacy tag names another cluster.
    fn accepts(&self, tags: &[Tag]) -> bool {
        match self {
            Self::Id(_) => true,
            Self::Tagged(cluster) => convert::clusters(tags).contains(&cluster.id),
        }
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
        let request = self.sdk.describe_route_tables().set_filters(Some(selector.filters()));
        let page = async |token, cursor, size| {
            let reply =
                self.caller.read_once(token, request.clone().set_next_token(cursor).max_results(size).send()).await?;
            let ours = reply.route_tables().iter().filter(|table| selector.accepts(table.tags()));
            Ok(Page::new(ours.filter_map(convert::route_table), reply.next_token()))
        };
        let token = self.caller.token(Action::DescribeRouteTables).await;
        let mut tables: Vec<RouteTable> = self.caller.sized_pages(token, LARGEST_TABLE_PAGE, page).await?;
        tables.sort_by(|a, b| a.id.cmp(&b.id));
        METRICS.synced(SyncSource::Routes);
        Ok(tables)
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
                self.caller.write_once(token, &change.describe(), request.send()).await.map(drop)
            }
            RouteChange::Delete { table, cidr } => {
                let request = (self.sdk.delete_route().route_table_id(&**table))
                    .set_destination_cidr_block(ipv4(cidr))
                    .set_destination_ipv6_cidr_block(ipv6(cidr));
                unless_done_already(
                    self.caller.write_once(token, &change.describe(), request.send()).await.map(drop),
                    &["InvalidRoute.NotFound"],
                )
            }
            RouteChange::DisableSourceDestCheck { target, only_interface: true } => {
                let request =
                    self.sdk.modify_instance_attribute().instance_id(&*target.instance).source_dest_check(off);
                self.caller.write_once(token, &change.describe(), request.send()).await.map(drop)
            }
            RouteChange::DisableSourceDestCheck { target, only_interface: false } => {
                let request = self.sdk.modify_network_interface_attribute().network_interface_id(&*target.interface);
                self.caller.write_once(token, &change.describe(), request.source_dest_check(off).send()).await.map(drop)
            }
        }
    }
}
