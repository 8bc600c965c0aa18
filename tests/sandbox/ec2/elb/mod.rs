//! Elastic Load Balancing: the `classic` API and the `network` one, and whether `traffic` gets through.

pub mod classic;
pub mod network;
pub mod target_groups;
mod traffic;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::RangeInclusive,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Bucket, Cloud, Tags,
    actions::Answer,
    vpc::Group,
    wire::{Query, Refusal, refuse},
};

pub const CLASSIC_VERSION: &str = "2012-06-01";
pub const NETWORK_VERSION: &str = "2015-12-01";
pub const THROTTLED: &str = "Throttling";
pub const DENIED: &str = "AccessDenied";
/// The certificates that exist begin so.
pub const CERTIFICATE: &str = "arn:aws:acm:us-west-2:111122223333:certificate/good";

/// The account's load balancers, and how the APIs behave.
pub struct Elb {
    pub now: Resources,
    /// How all was before each recent write, with the time of that write.
    past: VecDeque<(Instant, Resources)>,
    /// How far listings are behind. A deleted load balancer also holds on to what it used for this long.
    pub lag: Duration,
    /// The buckets of each version of the API, by category. Without any, nothing is throttled.
    buckets: BTreeMap<(&'static str, Category), Bucket>,
    pub rules_per_group: usize,
    /// How many targets the pools of one load balancer can have together.
    pub targets_per_balancer: usize,
    /// How many entries a page of a listing holds. By default they are few, so that every caller has to follow markers.
    pub page_size: usize,
    /// Whether a target group refuses a new protocol or interval for its health check, as it once did.
    pub has_fixed_health_checks: bool,
    /// Load balancers' names and ports that must carry traffic after every write.
    pub watched: BTreeSet<(String, i32)>,
    /// Each time that one did not.
    pub outages: Vec<String>,
}

/// The actions that share a bucket. Every call also takes a token from `All`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    All,
    Describing,
    Registering,
    CreatingBalancers,
    OtherWrites,
}

/// All that is made or changed for Services.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// The security groups, by their IDs.
    pub groups: BTreeMap<String, Group>,
    /// The Classic Load Balancers. Like all below, they are kept by name.
    pub classics: BTreeMap<String, classic::Classic>,
    pub networks: BTreeMap<String, network::Network>,
    pub target_groups: BTreeMap<String, target_groups::TargetGroup>,
}

/// What both kinds have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Balancer {
    pub is_internal: bool,
    pub subnets: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    pub attributes: Tags,
    pub tags: Tags,
}

impl Default for Elb {
    fn default() -> Self {
        Self {
            now: Resources::default(),
            past: VecDeque::new(),
            lag: Duration::ZERO,
            buckets: BTreeMap::new(),
            rules_per_group: 60,
            targets_per_balancer: 1000,
            page_size: 3,
            has_fixed_health_checks: false,
            watched: BTreeSet::new(),
            outages: Vec::new(),
        }
    }
}

impl Elb {
    /// Throttles calls by the buckets that AWS publishes.
    pub fn enforce_buckets(&mut self) {
        for version in [CLASSIC_VERSION, NETWORK_VERSION] {
            for (category, size, per_second) in [
                (Category::All, 40.0, 10.0),
                (Category::Describing, 40.0, 10.0),
                (Category::Registering, 20.0, 4.0),
                (Category::CreatingBalancers, 10.0, 0.2),
                (Category::OtherWrites, 20.0, 3.0),
            ] {
                self.buckets.insert((version, category), Bucket::new(size, per_second));
            }
        }
    }

    /// Takes a token from both buckets of the call, unless one of them is empty.
    pub(super) fn take_tokens(&mut self, action: &str, query: &Query, at: Instant) -> bool {
        let category = match action {
            "CreateLoadBalancer" => Category::CreatingBalancers,
            _ if action.starts_with("Describe") => Category::Describing,
            _ if action.starts_with("Register") || action.starts_with("Deregister") => Category::Registering,
            _ => Category::OtherWrites,
        };
        let applies = |&(version, other): &(&str, Category)| {
            query.get("Version") == Some(version) && [Category::All, category].contains(&other)
        };
        let mut buckets: Vec<&mut Bucket> =
            self.buckets.iter_mut().filter(|(key, _)| applies(key)).map(|(_, bucket)| bucket).collect();
        buckets.iter_mut().all(|bucket| bucket.has_token(at)) && buckets.into_iter().all(|bucket| bucket.take(at))
    }

    /// Every state within the lag, the oldest first.
    pub(super) fn recent(&self) -> impl Iterator<Item = &Resources> {
        let past = self.past.iter().filter(|(until, _)| until.elapsed() < self.lag);
        past.map(|(_, resources)| resources).chain([&self.now])
    }

    /// What a listing shows.
    pub(super) fn listed(&self) -> &Resources {
        self.recent().next().unwrap()
    }

    pub(super) fn before_write(&mut self) {
        self.past.retain(|(until, _)| until.elapsed() < self.lag);
        if !self.lag.is_zero() {
            self.past.push_back((Instant::now(), self.now.clone()));
        }
    }
}

impl Balancer {
    fn scheme(&self) -> &'static str {
        if self.is_internal { "internal" } else { "internet-facing" }
    }

    /// Whether a second request to create it has the same settings.
    fn is_placed_like(&self, other: &Self) -> bool {
        (self.is_internal, &self.subnets, &self.groups) == (other.is_internal, &other.subnets, &other.groups)
    }
}

impl Cloud {
    pub(super) fn answer_elb(&mut self, action: &str, query: &Query) -> Answer {
        let result = match (query.get("Version") == Some(CLASSIC_VERSION), action.starts_with("Describe")) {
            (true, true) => self.elb.listed().read_classic(action, query, self.elb.page_size),
            (true, false) => self.write_classic(action, query),
            (false, true) => self.read_network(action, query),
            (false, false) => self.write_network(action, query),
        };
        Ok(json!({ format!("{action}Result"): result? }))
    }

    fn new_balancer(&self, query: &Query, subnets: Vec<String>) -> Result<Balancer, Refusal> {
        let balancer = Balancer {
            is_internal: query.get("Scheme") == Some("internal"),
            subnets: subnets.into_iter().collect(),
            groups: query.members("SecurityGroups").into_iter().collect(),
            attributes: Tags::new(),
            tags: query.pairs("Tags.member"),
        };
        self.check_subnets(&balancer.subnets)?;
        self.check_groups(&balancer.groups)?;
        Ok(balancer)
    }

    fn check_subnets(&self, ids: &BTreeSet<String>) -> Result<(), Refusal> {
        let mut zones = BTreeSet::new();
        for id in ids {
            let Some(subnet) = self.subnets.get(id) else { return refuse("SubnetNotFound", id) };
            if !zones.insert(&subnet.zone) {
                return refuse("InvalidConfigurationRequest", "two subnets are in one zone");
            }
        }
        if zones.is_empty() { refuse("InvalidConfigurationRequest", "there must be a subnet") } else { Ok(()) }
    }

    /// This service learns of a new group as late as the listings do.
    fn check_groups(&self, ids: &BTreeSet<String>) -> Result<(), Refusal> {
        match ids.iter().find(|id| !self.elb.recent().all(|resources| resources.groups.contains_key(*id))) {
            Some(id) => refuse("InvalidSecurityGroup", id),
            None => Ok(()),
        }
    }

    /// `members` with `joining`, where the load balancer's other pools have `elsewhere` targets. One instance that is
    /// not running fails all with `code`.
    fn with_targets(
        &self,
        members: &BTreeSet<String>,
        joining: Vec<String>,
        elsewhere: usize,
        code: &'static str,
    ) -> Result<BTreeSet<String>, Refusal> {
        if let Some(id) = joining.iter().find(|id| self.instances.get(*id).is_none_or(|found| found.state != "running"))
        {
            return refuse(code, format!("'{id}' is not in a running state"));
        }
        let all: BTreeSet<_> = members.iter().cloned().chain(joining).collect();
        if all.len() + elsewhere > self.elb.targets_per_balancer {
            refuse("TooManyTargets", "the quota is reached")
        } else {
            Ok(all)
        }
    }
}

fn certificate(arn: Option<&str>, is_needed: bool) -> Result<Option<String>, Refusal> {
    match (arn, is_needed) {
        (None, false) => Ok(None),
        (Some(arn), true) if arn.starts_with(CERTIFICATE) => Ok(Some(arn.into())),
        (Some(arn), true) => refuse("CertificateNotFound", arn),
        _ => refuse("ValidationError", "a certificate goes with a secure protocol, and with no other"),
    }
}

fn number_in(query: &Query, key: &str, range: RangeInclusive<i32>) -> Result<i32, Refusal> {
    let number = query.number(key)?;
    if range.contains(&number) { Ok(number) } else { refuse("ValidationError", format!("{key} is out of range")) }
}

/// Tags or attributes.
fn entries(pairs: &Tags) -> Value {
    pairs.iter().map(|(key, value)| json!({ "Key": key, "Value": value })).collect()
}

fn page(key: &str, all: impl Iterator<Item = (String, Value)>, query: &Query, size: usize) -> Value {
    let mut rest = all.filter(|(name, _)| **name >= *query.get("Marker").unwrap_or_default());
    let entries: Value = rest.by_ref().take(size).map(|(_, entry)| entry).collect();
    json!({ key: entries, "NextMarker": rest.next().map(|(name, _)| name) })
}
