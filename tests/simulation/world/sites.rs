//! The AWS accounts and regions, and what other owners have in them.

use crate::sandbox::ec2::{
    Ec2, Instance, PARTNER, REGION, cluster_tags,
    elb::Resources,
    vpc::{NODE_GROUP, Rule},
};

pub const ROUTE_TABLE: &str = "rtb-1";
/// A second security group that Nodes can have.
pub const OTHER_NODE_GROUP: &str = "sg-more-nodes";
/// A group that a user has made for load balancers, which admits anybody.
pub const OPEN_USER_GROUP: &str = "sg-user-open";
/// A group that a user has made for load balancers, which admits no more than any source range here does, and no IPv6.
pub const NARROW_USER_GROUP: &str = "sg-user-narrow";
/// The control plane's group, which the Nodes' group lets in.
pub const CONTROL_PLANE_GROUP: &str = "sg-control-plane";
/// The routes of other owners: one outside the cluster's CIDR, and one inside it.
pub const FOREIGN_ROUTES: [&str; 2] = ["172.16.0.0/24", "10.244.255.0/24"];

/// Where an instance runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    Home,
    /// Another account in the home region.
    Partner,
    /// The home account in another region.
    Ireland,
    /// An account for which the cloud config never has a `[Site]`.
    Unlisted,
}

impl Site {
    /// The site's section of the cloud config.
    pub fn section(self) -> &'static str {
        match self {
            Self::Partner => crate::sandbox::ec2::PARTNER_SITE,
            Self::Ireland => "[Site \"ireland\"]\nRegion = eu-west-1\n",
            Self::Home | Self::Unlisted => "",
        }
    }
}

/// The simulators of all sites.
pub struct Sites {
    all: [(Site, Ec2); 4],
    /// An account with nothing in it, which wrong credentials lead to.
    pub wrong_account: Ec2,
    /// An instance of the home site that belongs to no cluster, as it was launched.
    pub foreign_instance: Instance,
    /// The groups and load balancers of other owners, as those have left them.
    pub foreign_resources: Resources,
}

impl Sites {
    pub fn lay_out() -> Self {
        let home = Ec2::in_memory();
        home.lay_out_vpc();
        home.add_ipv6_blocks();
        home.add_group(CONTROL_PLANE_GROUP, [].into(), []);
        home.add_group(NODE_GROUP, cluster_tags(), [NODE_GROUP, CONTROL_PLANE_GROUP].map(Rule::all_from));
        home.add_group(OTHER_NODE_GROUP, cluster_tags(), []);
        home.add_group(OPEN_USER_GROUP, [].into(), ["0.0.0.0/0", "::/0"].map(Rule::all_from));
        home.add_group(NARROW_USER_GROUP, [].into(), [Rule::all_from("192.0.2.0/24")]);
        home.cloud().elb.enforce_buckets();
        let foreign_instance = home.launch_with("m5.large", |instance| instance.tags.clear());
        let routes = FOREIGN_ROUTES.map(|cidr| (cidr.into(), foreign_instance.interface_id(0)));
        home.cloud().tables.get_mut(ROUTE_TABLE).unwrap().routes.extend(routes);
        let foreign_resources = home.cloud().elb.now.clone();
        Self {
            foreign_resources,
            wrong_account: Ec2::in_memory(),
            foreign_instance,
            all: [
                (Site::Partner, home.add_site(Some(PARTNER), REGION, "usw2-az4")),
                (Site::Ireland, home.add_site(None, "eu-west-1", "euw1-az1")),
                (Site::Unlisted, home.add_site(Some("777788889999"), REGION, "usw2-az3")),
                (Site::Home, home),
            ],
        }
    }

    pub fn ec2(&self, site: Site) -> &Ec2 {
        &self.all.iter().find(|(other, _)| *other == site).unwrap().1
    }

    pub fn home(&self) -> &Ec2 {
        self.ec2(Site::Home)
    }

    pub fn site_of(&self, ec2: &Ec2) -> Site {
        self.all.iter().find(|(_, other)| other.is(ec2)).unwrap().0
    }
}
