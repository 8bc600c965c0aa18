//! NLBs that share one Node group are created, edited and deleted, while some of their calls fail.

use std::{sync::Arc, time::Duration};

use proptest::prelude::*;
use serde_json::json;
use strum::IntoEnumIterator;
use tokio::time::Instant;

use super::*;
use crate::load_balancer::{
    hosts::Host,
    model::{Balancer, nlb::Nlb, security_group::Rules, service::Service, subnet::Subnet},
    need::UnlistedUse,
    schedule::ListingLag,
    spec::{KindSpec, SourceRanges, Spec, policy::BalancerPolicy},
    testing::{NLB, cluster, service},
};

const SUBNET: &str = "10.0.0.0/20";
/// Every choice of source ranges admits this client.
const INSIDER: &str = "192.0.2.1/32";
const RANGES: [&[&str]; 4] = [&[], &["192.0.2.0/24"], &["192.0.0.0/16"], &["192.0.2.0/24", "203.0.113.0/24"]];
const CHECKED_PORTS: [&str; 3] = ["traffic-port", "10256", "10257"];

struct World {
    account: Account,
    config: Config,
    group: SecurityGroupId,
    services: BTreeMap<usize, Service>,
}

fn tcp(port: i32, range: &str) -> Rule {
    Rule::from_range(Traffic::Tcp(port), range.parse().unwrap())
}

/// Rules that look much like ours, and that nothing proves to be.
fn foreign_rules() -> Rules {
    let described = |purpose: RulePurpose<'_>| purpose.description();
    Rules::from([
        (Rule::all_from(&"sg-control-plane".into()), String::new()),
        (Rule::all_from(&"sg-theirs".into()), described(RulePurpose::UserGroup("other"))),
        (tcp(22, "10.9.0.0/16"), described(RulePurpose::Client(&"a".repeat(32)))),
        (tcp(9000, SUBNET), described(RulePurpose::Health("made-by-hand"))),
    ])
}

impl World {
    fn new() -> Self {
        let group = SecurityGroup { id: "sg-nodes".into(), tags: cluster().tags(), ..SecurityGroup::default() };
        let mut account = Account::default();
        account.take_groups(vec![(group.clone(), foreign_rules())], Instant::now(), ListingLag(Duration::ZERO));
        account.subnets =
            vec![Subnet { id: "subnet".into(), ranges: vec![SUBNET.parse().unwrap()], ..Subnet::default() }];
        account.listed_at = ListingKind::iter().map(|listing| (listing, Instant::now())).collect();
        let config = Config { cluster: cluster(), policy: BalancerPolicy::default() };
        Self { account, config, group: group.id, services: BTreeMap::new() }
    }

    fn need(&self, service: &Service) -> Need<'_> {
        let host = Host { groups: Some(vec![self.group.clone()]), ..Host::default() };
        let targets = [("i-1".into(), Arc::new(host))].into_iter().collect();
        Need::of(service, Arc::new(targets), UnlistedUse::default(), &self.account, &self.config)
    }

    fn rules(&self) -> &Rules {
        self.account.rules_of(&self.group).entries()
    }

    fn set_rule(&mut self, rule: Rule, description: Option<String>) {
        self.account
            .edit(|account| account.rules.get_mut(&self.group).unwrap().record(rule, description, Instant::now()));
    }

    fn edit(&mut self, number: usize, ranges: &[&str], checked_port: &str) {
        let spec = json!({ "ports": [{ "port": 80, "nodePort": 30000 + number }], "loadBalancerSourceRanges": ranges });
        let name = BalancerName::from(&*format!("a{number:031}"));
        let service = Service {
            balancer_name: name.clone(),
            has_finalizer: true,
            ..service(&[NLB, ("healthcheck-port", checked_port)], spec)
        };
        let balancer = Balancer { name: name.clone(), subnets: ["subnet".into()].into(), ..Balancer::default() };
        self.account
            .edit(|account| account.nlbs.record(name, Some(Nlb { balancer, ..Nlb::default() }), Instant::now()));
        self.services.insert(number, service);
    }

    /// Adds the Service's rules and, if it `may_switch`, gives its target group the wanted check.
    fn sync(&mut self, number: usize, may_switch: bool) {
        let service = self.services[&number].clone();
        let lacking = missing(&self.need(&service).demand_on(&self.group).wanted, self.account.rules_of(&self.group));
        lacking.into_iter().for_each(|(rule, description)| self.set_rule(rule, Some(description)));
        let KindSpec::Nlb(nlb) =
            Spec::parse(&service, &cluster(), &self.config.policy, Default::default()).unwrap().kind
        else {
            return;
        };
        let mut group = nlb.ports[0].new_group(&"vpc".into(), &nlb);
        group.balancer = Some(service.balancer_name.clone());
        if may_switch {
            self.account.edit(|account| {
                account.target_groups.record((*service.balancer_name).into(), Some(group), Instant::now())
            });
        }
    }

    fn delete(&mut self, number: usize) {
        let Some(service) = self.services.get_mut(&number) else { return };
        service.is_terminating = true;
        self.account.edit(|account| {
            account.nlbs.record(service.balancer_name.clone(), None, Instant::now());
            account.target_groups.record((*service.balancer_name).into(), None, Instant::now());
        });
        self.sweep();
        self.services.remove(&number);
    }

    fn sweep(&mut self) {
        let (no_groups, needs) = (BTreeSet::new(), self.services.values().map(|service| self.need(service)));
        let going = RulePlanner::new(&self.account, &self.config, &no_groups, needs).revocations(&self.group, None);
        going.into_iter().for_each(|revocation| self.set_rule(revocation.rule, None));
    }

    /// The target groups whose clients and health checks both get in.
    fn working(&self) -> BTreeSet<i32> {
        let admits = |needed: Rule| self.rules().keys().any(|rule| rule.covers(&needed));
        let groups = self.account.target_groups.entries().values();
        let working =
            groups.filter(|group| admits(tcp(group.port, INSIDER)) && admits(tcp(group.checked_port(), SUBNET)));
        working.map(|group| group.port).collect()
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    /// Each step deletes a Service or edits one. After an edit, its rules or its health check may fail to follow.
    #[test]
    fn no_working_port_is_cut_none_stays_wider_than_asked_and_only_foreign_rules_remain(
        steps in prop::collection::vec((0..3usize, 0..4usize, 0..3usize, 0..5u8), 1..20),
    ) {
        let mut world = World::new();
        for (number, ranges, checked_port, fate) in steps {
            let mut working = world.working();
            if fate == 0 {
                world.delete(number);
                working.remove(&(30000 + number as i32));
            } else {
                world.edit(number, RANGES[ranges], CHECKED_PORTS[checked_port]);
            }
            if fate > 1 {
                world.sync(number, fate > 2);
            }
            world.sweep();
            prop_assert!(working.is_subset(&world.working()));
            if let Some(service) = world.services.get(&number).filter(|_| fate > 1) {
                let asked = SourceRanges::parse(&service.request).unwrap();
                let mut clients = world.account.client_rules_of(&service.balancer_name).values().flatten();
                prop_assert!(clients.all(|rule| asked.contain(rule.range().unwrap())));
            }
        }
        (0..3).for_each(|number| world.delete(number));
        prop_assert_eq!(world.rules(), &foreign_rules());
    }
}

#[test]
fn a_refused_service_narrows_but_does_not_widen() {
    let mut world = World::new();
    world.edit(0, &["192.0.0.0/16"], "traffic-port");
    world.sync(0, true);
    world.edit(0, &["192.0.2.0/24", "203.0.113.0/24"], "no port");
    let service = world.services[&0].clone();
    let clients = world.need(&service).demand_on(&world.group).wanted.into_keys();
    let ranges: BTreeSet<_> = clients.filter_map(|rule| Some(rule.range()?.to_string())).collect();
    assert_eq!(Vec::from_iter(ranges), [SUBNET, "192.0.2.0/24"]);
}

#[test]
fn an_ipv6_rule_stays_for_as_long_as_the_service_admits_its_range() {
    let mut world = World::new();
    world.edit(0, &[], "traffic-port");
    let description = RulePurpose::Client(&world.services[&0].balancer_name).description();
    world.set_rule(tcp(30000, "::/0"), Some(description));
    for (ranges, stays) in [(RANGES[0], true), (RANGES[1], false)] {
        world.edit(0, ranges, "traffic-port");
        world.sync(0, true);
        world.sweep();
        assert_eq!(world.rules().contains_key(&tcp(30000, "::/0")), stays);
    }
}

#[test]
fn another_clusters_nlb_keeps_a_health_rule_only_in_the_family_of_its_targets() {
    const IPV6_SUBNET: &str = "2001:db8::/64";
    let mut world = World::new();
    world.account.subnets[0].ranges.push(IPV6_SUBNET.parse().unwrap());
    world.edit(0, &[], "10256");
    world.sync(0, true);
    world.services.clear();
    for range in [SUBNET, IPV6_SUBNET] {
        world.set_rule(tcp(10256, range), Some(RulePurpose::Health(&format!("a{:031}", 9)).description()));
    }
    world.sweep();
    assert_eq!([SUBNET, IPV6_SUBNET].map(|range| world.rules().contains_key(&tcp(10256, range))), [true, false]);
}
