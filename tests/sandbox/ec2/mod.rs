//! A stateful EC2 that the real SDK talks to over HTTP. Elastic Load Balancing, STS and the metadata service are on the
//! same port.

mod actions;
pub mod elb;
pub mod exchange;
pub mod health;
mod server;
pub mod vpc;
pub mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub const REGION: &str = "us-west-2";
/// A second account, and the cloud config's section for it.
pub const PARTNER: &str = "444455556666";
pub const PARTNER_SITE: &str = "[Site \"partner\"]\nRoleARN = arn:aws:iam::444455556666:role/aws-ccm\n";
pub const CLUSTER_TAG: &str = "kubernetes.io/cluster/demo";
pub const INSTANCES: &str = "DescribeInstances";
pub const TOPOLOGY: &str = "DescribeInstanceTopology";
pub const ZONES: &str = "DescribeAvailabilityZones";
pub const THROTTLED: &str = "RequestLimitExceeded";
pub const DENIED: &str = "UnauthorizedOperation";
/// A fault that is no error code: the reply never comes.
pub const HANG: &str = "hang";
/// Another: the reply stops before its first list, with a Content-Length to match.
pub const CUT: &str = "cut";
/// Another: the reply never ends.
pub const FLOOD: &str = "flood";
/// Another: the call takes effect, and the caller hears of an internal error.
pub const LOST: &str = "lost";

/// Also attributes, and other maps of text.
pub type Tags = BTreeMap<String, String>;

/// One account in one region.
#[derive(Clone)]
pub struct Ec2 {
    pub url: String,
    cloud: Arc<Mutex<Cloud>>,
    sites: Sites,
    _server: Option<Arc<AbortOnDropHandle<()>>>,
}

/// All accounts and regions behind one address, the home site first.
#[derive(Clone)]
struct Sites(Arc<Mutex<Vec<Arc<Mutex<Cloud>>>>>);

impl Sites {
    /// A role's access key has its account in it. The home site takes whatever is for no other.
    fn addressed_by(&self, request: &exchange::Request) -> Arc<Mutex<Cloud>> {
        let [key, region, _] = &request.signed;
        let sites = self.0.lock();
        let is_addressed = |site: &&Arc<Mutex<Cloud>>| {
            let site = site.lock();
            site.region == region && site.account.map_or(!key.contains(PARTNER), |account| key.contains(account))
        };
        sites[1..].iter().find(is_addressed).unwrap_or(&sites[0]).clone()
    }
}

pub struct Cloud {
    /// That of a role. `None` is the account of the plain keys.
    account: Option<&'static str>,
    region: &'static str,
    /// Keeps the IDs, addresses and switches of the sites apart.
    first_number: usize,
    pub instances: BTreeMap<String, Instance>,
    /// Names and IDs.
    pub zones: BTreeMap<String, String>,
    pub tables: BTreeMap<String, RouteTable>,
    pub routes_per_table: usize,
    pub subnets: BTreeMap<String, vpc::Subnet>,
    pub elb: elb::Elb,
    pub reservations: BTreeMap<String, health::Reservation>,
    pub quirks: Quirks,
    pub latency: Duration,
    /// For an action: the error code or [`HANG`], and for how many more calls.
    pub faults: BTreeMap<String, (&'static str, usize)>,
    /// For an action and an instance: the fault of every such call that names the instance, or its interface.
    pub instance_faults: BTreeMap<(String, String), &'static str>,
    /// A page with more instances than this meets the fault, which is [`HANG`] or [`FLOOD`].
    pub heaviest_page: Option<(usize, &'static str)>,
    /// A zone that is down. DescribeInstances then works only if it names instances, and none of them is there.
    pub outage: Option<String>,
    pub buckets: BTreeMap<String, Bucket>,
    pub calls: Vec<Call>,
    /// The DNS names of running instances that a topology call left out of its answer because they were not visible.
    pub left_out: BTreeSet<String>,
    /// The routes that were deleted while they led to an instance that was not terminated, each with its ID.
    pub cut_routes: Vec<(String, String)>,
    /// What the metadata service says that it runs on. With none it hangs, as it does past its hop limit.
    pub own_instance: Option<String>,
    pub role_lifetime: Duration,
    pub sts_latency: Duration,
    rng: fastrand::Rng,
}

/// Behaviour that AWS does not document, or that reports disagree on. The controller must cope with either side.
#[derive(Clone, Debug)]
pub struct Quirks {
    /// How many topologies a page holds when they are asked for by ID: 100, or the default of 20.
    pub topology_page: usize,
    pub instance_page: usize,
    /// Every other page is empty, and still has a token.
    pub empty_pages: bool,
    /// An instance without a topology is listed with no switches, and not left out.
    pub empty_entries: bool,
    pub unknown_id: UnknownId,
    /// An absent capacity block ID is the word `null`.
    pub null_capacity_block: bool,
    pub zone_id_in_placement: bool,
    /// Interfaces and their addresses come in a new order each time.
    pub shuffle: bool,
    pub identical_route_succeeds: bool,
    pub dry_run_spends_token: bool,
    /// Listings reject `IncludeManagedResources`, and hide no instance.
    pub rejects_managed_parameter: bool,
    /// The region has no performance check, and so no filter for it.
    pub rejects_performance_filter: bool,
    /// An on-demand instance has a lifecycle too.
    pub names_on_demand: bool,
}

/// What an unknown ID does to a topology or tagging call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownId {
    Skipped,
    FailsAndIsNamed,
    FailsUnnamed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub id: String,
    pub kind: String,
    pub zone: String,
    pub state: &'static str,
    /// False while EC2's listings have not caught up with it, and again long after its end.
    pub visible: bool,
    /// Run by an AWS service, and so hidden from a call that neither names it nor asks for such instances.
    pub managed: bool,
    pub state_reason: Option<&'static str>,
    pub launches: i64,
    pub vpc: String,
    pub groups: BTreeSet<String>,
    pub dns: String,
    pub public_ip: Option<String>,
    /// The primary one first.
    pub interfaces: Vec<Interface>,
    pub layers: Vec<String>,
    pub capacity_block: Option<String>,
    pub reservation: Option<String>,
    pub spot: bool,
    pub interruptible: bool,
    /// The checks that do not pass.
    pub checks: BTreeMap<String, health::Failing>,
    pub events: Vec<health::ScheduledEvent>,
    pub placement_group: Option<String>,
    pub partition: Option<u8>,
    pub checks_source_dest: bool,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interface {
    pub card: u32,
    pub device: u32,
    pub ipv4: Vec<String>,
    pub ipv6: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct RouteTable {
    pub tags: Tags,
    /// Destinations, and the IDs of their interfaces or gateways.
    pub routes: BTreeMap<String, String>,
    /// The subnets that are associated with the table.
    pub subnets: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    pub action: String,
    pub ids: Vec<String>,
    /// The route that it creates or deletes.
    pub destination: Option<String>,
    /// `ok`, or the fault or error code.
    pub outcome: &'static str,
    /// The signature's key, region and service.
    pub signed: [String; 3],
    /// The `x-amz-source-account` header.
    pub source_account: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Bucket {
    size: f64,
    pub per_second: f64,
    /// What another client takes each second, whenever there is a token.
    pub rival_per_second: f64,
    tokens: f64,
    at: Instant,
}

impl Bucket {
    pub fn new(size: f64, per_second: f64) -> Self {
        Self { size, per_second, rival_per_second: 0.0, tokens: size, at: Instant::now() }
    }

    fn has_token(&mut self, at: Instant) -> bool {
        let elapsed = at.saturating_duration_since(self.at).as_secs_f64();
        self.at = self.at.max(at);
        self.tokens = (self.tokens + elapsed * (self.per_second - self.rival_per_second)).clamp(0.0, self.size);
        self.tokens >= 1.0
    }

    fn take(&mut self, at: Instant) -> bool {
        let has_token = self.has_token(at);
        self.tokens -= f64::from(has_token);
        has_token
    }
}

impl Call {
    pub fn is_write(&self) -> bool {
        is_write(&self.action)
    }
}

fn is_write(action: &str) -> bool {
    !action.starts_with("Describe") && !matches!(action, "AssumeRole" | "GetCallerIdentity" | "metadata")
}

impl Instance {
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    pub fn ip(&self) -> &str {
        &self.interfaces[0].ipv4[0]
    }

    pub fn interface_id(&self, index: usize) -> String {
        format!("eni-{}{index:02}", &self.id[2..])
    }

    /// Gives it a p5's 32 network cards, and 20 tags. Only the first card has an address, unless `all_have_addresses`.
    pub fn grow_to_full_size(&mut self, all_have_addresses: bool) {
        let primary: std::net::Ipv4Addr = self.ip().parse().unwrap();
        for card in 1..32 {
            let ip =
                all_have_addresses.then(|| std::net::Ipv4Addr::from_bits(primary.to_bits() + (card << 18)).to_string());
            self.interfaces.push(Interface { card, device: 1, ipv4: Vec::from_iter(ip), ipv6: Vec::new() });
        }
        self.tags.extend((1..20).map(|number| (format!("example.com/tag-{number}"), format!("value-{number}"))));
    }

    /// Gives its primary interface a primary IPv6 address.
    pub fn add_ipv6(&mut self) {
        let ipv4: std::net::Ipv4Addr = self.ip().parse().unwrap();
        self.interfaces[0].ipv6.push(format!("2001:db8:a::{:x}:{:x}", ipv4.to_bits() >> 16, ipv4.to_bits() & 0xffff));
    }

    /// Starts it again after a stop, on another host.
    pub fn restart_under(&mut self, layers: &[&str]) {
        self.state = "running";
        self.launches += 1;
        self.layers = layers.iter().map(|&layer| layer.into()).collect();
    }
}

impl Cloud {
    fn new(
        account: Option<&'static str>,
        region: &'static str,
        zones: BTreeMap<String, String>,
        first_number: usize,
    ) -> Self {
        let mutating = ["CreateRoute", "DeleteRoute", "ModifyInstanceAttribute", "ModifyNetworkInterfaceAttribute"];
        let buckets = [(TOPOLOGY, 1.0, 1.0), ("CreateTags", 100.0, 10.0), ("DeleteTags", 100.0, 10.0)]
            .into_iter()
            .chain(
                [
                    INSTANCES,
                    ZONES,
                    "DescribeRouteTables",
                    health::STATUS,
                    health::RESERVATIONS,
                    health::BLOCKS,
                    health::BLOCK_STATUS,
                ]
                .map(|action| (action, 100.0, 20.0)),
            )
            .chain(mutating.map(|action| (action, 50.0, 5.0)));
        Self {
            account,
            region,
            first_number,
            instances: BTreeMap::new(),
            zones,
            tables: [("rtb-1".into(), RouteTable { tags: cluster_tags(), ..RouteTable::default() })].into(),
            routes_per_table: 500,
            subnets: BTreeMap::new(),
            elb: elb::Elb::default(),
            reservations: BTreeMap::new(),
            quirks: Quirks {
                topology_page: 100,
                instance_page: 1000,
                empty_pages: false,
                empty_entries: false,
                unknown_id: UnknownId::Skipped,
                null_capacity_block: false,
                zone_id_in_placement: false,
                shuffle: false,
                identical_route_succeeds: false,
                dry_run_spends_token: true,
                rejects_managed_parameter: false,
                rejects_performance_filter: false,
                names_on_demand: false,
            },
            latency: Duration::ZERO,
            faults: BTreeMap::new(),
            instance_faults: BTreeMap::new(),
            heaviest_page: None,
            outage: None,
            buckets: buckets.map(|(action, size, per_second)| (action.into(), Bucket::new(size, per_second))).collect(),
            calls: Vec::new(),
            left_out: BTreeSet::new(),
            cut_routes: Vec::new(),
            own_instance: None,
            role_lifetime: Duration::from_secs(900),
            sts_latency: Duration::ZERO,
            rng: fastrand::Rng::with_seed(1),
        }
    }
}

impl Ec2 {
    /// Serves it on a port of loopback.
    pub fn start() -> Self {
        let ec2 = Self::in_memory();
        let (url, server) = server::start(ec2.sites.clone());
        Self { url, _server: Some(Arc::new(server)), ..ec2 }
    }

    /// One without an address, whose owner passes the requests to [`Cloud::serve`].
    pub fn in_memory() -> Self {
        let zones = [("us-west-2a", "usw2-az1"), ("us-west-2b", "usw2-az2")].map(|(name, id)| (name.into(), id.into()));
        let cloud = Arc::new(Mutex::new(Cloud::new(None, REGION, zones.into(), 0)));
        let sites = Sites(Arc::new(Mutex::new(vec![cloud.clone()])));
        Self { url: String::new(), cloud, sites, _server: None }
    }

    /// The account and region that the request's signature is for.
    pub fn addressed_by(&self, request: &exchange::Request) -> Self {
        Self { cloud: self.sites.addressed_by(request), ..self.clone() }
    }

    /// Another account or region behind the same address. A request's signature says which it is for.
    pub fn add_site(&self, account: Option<&'static str>, region: &'static str, zone_id: &str) -> Self {
        let mut sites = self.sites.0.lock();
        let zones = [(format!("{region}a"), zone_id.into()), (format!("{region}b"), format!("{zone_id}b"))].into();
        let cloud = Arc::new(Mutex::new(Cloud::new(account, region, zones, sites.len() << 17)));
        sites.push(cloud.clone());
        Self { cloud, ..self.clone() }
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cloud, &other.cloud)
    }

    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock()
    }

    pub fn launch(&self, kind: &str) -> Instance {
        self.launch_with(kind, |_| {})
    }

    /// Instances fill switches of eight in the order of their launch.
    pub fn launch_with(&self, kind: &str, change: impl FnOnce(&mut Instance)) -> Instance {
        let mut cloud = self.cloud();
        let number = cloud.first_number + cloud.instances.len();
        let region = cloud.region;
        let ip = std::net::Ipv4Addr::from_bits(0x0a00_0004 + number as u32).to_string();
        let depth = match kind.split('.').next().unwrap_or_default() {
            "p6-b200" => 4,
            family if ["p4", "p5", "g6e", "trn", "hpc"].iter().any(|prefix| family.starts_with(prefix)) => 3,
            _ => 0,
        };
        let mut instance = Instance {
            id: format!("i-{:017x}", number + 1),
            kind: kind.into(),
            zone: format!("{region}a"),
            state: "running",
            visible: true,
            vpc: "vpc-1".into(),
            groups: [vpc::NODE_GROUP.into()].into(),
            dns: format!("ip-{}.{region}.compute.internal", ip.replace('.', "-")),
            interfaces: vec![Interface { ipv4: vec![ip], ..Interface::default() }],
            layers: (1..)
                .zip([512, 64, 8, 4])
                .take(depth)
                .map(|(layer, size)| format!("nn-{layer}{:016x}", number / size))
                .collect(),
            checks_source_dest: true,
            tags: cluster_tags(),
            ..Instance::default()
        };
        change(&mut instance);
        cloud.instances.insert(instance.id.clone(), instance.clone());
        instance
    }

    pub fn edit(&self, instance: &Instance, change: impl FnOnce(&mut Instance)) {
        change(self.cloud().instances.get_mut(&instance.id).unwrap());
    }

    pub fn current(&self, instance: &Instance) -> Instance {
        self.cloud().instances[&instance.id].clone()
    }

    pub fn fail(&self, action: &str, fault: &'static str) {
        self.fail_next(action, fault, usize::MAX);
    }

    pub fn fail_next(&self, action: &str, fault: &'static str, calls: usize) {
        self.cloud().faults.insert(action.into(), (fault, calls));
    }

    pub fn fail_for(&self, action: &str, instance: &Instance, fault: &'static str) {
        self.cloud().instance_faults.insert((action.into(), instance.id.clone()), fault);
    }

    pub fn heal(&self) {
        let mut cloud = self.cloud();
        cloud.faults.clear();
        cloud.instance_faults.clear();
    }

    pub fn calls(&self, action: &str) -> Vec<Call> {
        self.cloud().calls.iter().filter(|call| call.action == action).cloned().collect()
    }

    /// How many calls of this action have named the instance.
    pub fn asked(&self, action: &str, instance: &Instance) -> usize {
        self.calls(action).iter().filter(|call| call.ids.contains(&instance.id)).count()
    }
}

pub fn cluster_tags() -> Tags {
    [(CLUSTER_TAG.into(), "owned".into())].into()
}
