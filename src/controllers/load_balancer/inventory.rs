//! The listings that all Services need. Each method gives one that began at `since` or later.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    aws::{Ec2, Elb},
    model::{
        aws_error::AwsError,
        balancer::{
            classic::Classic,
            network::{Network, TargetGroup},
            subnet::{Subnet, VpcLayout},
        },
        ids::VpcId,
    },
    runtime::shared_read::SharedRead,
};

pub struct Inventory<'a> {
    ec2: &'a Ec2,
    elb: &'a Elb,
    classics: SharedRead<Vec<Classic>>,
    networks: SharedRead<Vec<Network>>,
    target_groups: SharedRead<Vec<TargetGroup>>,
    subnets: SharedRead<Vec<Subnet>>,
    layout: SharedRead<VpcLayout>,
}

impl<'a> Inventory<'a> {
    pub fn new(ec2: &'a Ec2, elb: &'a Elb) -> Self {
        Self {
            ec2,
            elb,
            classics: SharedRead::default(),
            networks: SharedRead::default(),
            target_groups: SharedRead::default(),
            subnets: SharedRead::default(),
            layout: SharedRead::default(),
        }
    }

    pub async fn classics(&self, since: Instant) -> Result<Arc<Vec<Classic>>, AwsError> {
        self.classics.get(since, self.elb.classic_balancers()).await
    }

    pub async fn networks(&self, since: Instant) -> Result<Arc<Vec<Network>>, AwsError> {
        self.networks.get(since, self.elb.network_balancers()).await
    }

    pub async fn target_groups(&self, since: Instant) -> Result<Arc<Vec<TargetGroup>>, AwsError> {
        self.target_groups.get(since, self.elb.target_groups()).await
    }

    pub async fn subnets(&self, vpc: &VpcId, since: Instant) -> Result<Arc<Vec<Subnet>>, AwsError> {
        self.subnets.get(since, self.ec2.subnets(vpc)).await
    }

    pub async fn layout(&self, vpc: &VpcId, since: Instant) -> Result<Arc<VpcLayout>, AwsError> {
        self.layout.get(since, self.ec2.layout(vpc)).await
    }
}
