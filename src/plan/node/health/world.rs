//! A small fleet for the tests of the health planner: an EC2 that answers when it is told to, and Nodes that take
//! writes as the API server would.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use strum::IntoEnumIterator;
use tokio::time::Instant;

use super::{
    Policy,
    budget::TaintBudget,
    need, plan,
    taints::{self, Limit},
};
use crate::{
    model::{
        action::Action,
        aws_error::AwsError,
        capacity::{CapacityType, Purchase, Reservation},
        health::{Check, CheckResult, InstanceStatus, Maintenance, Report},
        instance::Instance,
        lookup::{self, Answer, Ask, Facts, Finding, Match},
        node::Node,
        overwrite::Part,
        problem::{ConditionType, Status},
        time::Now,
        write::PlannedWrite,
    },
    plan::Plan,
    testing,
};

pub const HOUR: i64 = 3600;

pub fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn error() -> AwsError {
    AwsError::new(Action::DescribeInstanceStatus, "InternalError", "")
}

pub fn impaired(since: i64) -> CheckResult {
    CheckResult::Impaired { since: Some(second(since)), remedy: None }
}

/// One Node of the [`World`], with the truth about its instance.
pub struct Member {
    pub json: Value,
    pub node: Arc<Node>,
    pub facts: Facts,
    /// The instance as it really is, or `None` if our credentials do not see it.
    pub instance: Option<Instance>,
    pub status: InstanceStatus,
}

/// Some Nodes, EC2's polls and the taint budget, as the tests of health play them.
pub struct World {
    pub members: Vec<Member>,
    pub report: Report,
    pub budget: TaintBudget,
    pub policy: Policy,
    pub now: Now,
    /// Whether the questions about single instances get answers.
    pub answers_questions: bool,
    pub writes: usize,
}

impl World {
    /// A world at one o'clock, in which every instance is healthy.
    pub fn new(size: usize, limit: usize) -> Self {
        let at = Instant::now();
        let member = |number: usize| {
            let json = json!({
                "metadata": { "name": format!("n{number}"), "uid": number.to_string() },
                "spec": { "providerID": testing::instance(number).id },
                "status": { "conditions": [] },
            });
            Member {
                node: Arc::new(testing::node_seen_at(&json, at)),
                json,
                facts: Facts::default(),
                instance: Some(testing::instance(number)),
                status: InstanceStatus { results: [const { CheckResult::Passes }; 4], maintenance: None },
            }
        };
        let taints = taints::Policy {
            impaired: true,
            maintenance: true,
            lead_time: Duration::from_hours(1),
            limit: Limit::Nodes(limit),
        };
        Self {
            members: (0..size).map(member).collect(),
            report: Report::default(),
            budget: TaintBudget::default(),
            policy: Policy { poll_period: Duration::from_mins(1), refresh_period: Duration::from_mins(5), taints },
            now: Now { at, wall: second(HOUR), origin: at },
            answers_questions: true,
            writes: 0,
        }
    }

    pub fn node(&self, number: usize) -> &Node {
        &self.members[number].node
    }

    pub fn pass(&mut self, seconds: u64) {
        self.now.at += Duration::from_secs(seconds);
        self.now.wall += Duration::from_secs(seconds);
    }

    pub fn set_check(&mut self, number: usize, check: Check, result: CheckResult) {
        self.members[number].status.results[check as usize] = result;
    }

    /// Makes these the only faults. Each is an instance's number, and the second at which it began.
    pub fn set_faults(&mut self, faults: &[(usize, i64)]) {
        for number in 0..self.members.len() {
            let since = faults.iter().find(|&&(sick, _)| sick == number).map(|&(_, since)| since);
            self.set_check(number, Check::System, since.map_or(CheckResult::Passes, impaired));
        }
    }

    /// Makes these the only events. Each is an instance's number, and the second at which it starts.
    pub fn set_events(&mut self, events: &[(usize, i64)]) {
        let event = |start| Maintenance { id: "e-1".into(), code: "instance-stop".into(), start, end: None };
        for (number, member) in self.members.iter_mut().enumerate() {
            let start = events.iter().find(|&&(dated, _)| dated == number).map(|&(_, start)| second(start));
            member.status.maintenance = start.map(event);
        }
    }

    /// Puts the first instance in a Capacity Block that ends at this hour, and polls the blocks.
    pub fn put_in_block(&mut self, end_hour: i64, is_ultraserver: Result<bool, AwsError>) {
        let purchase = Purchase {
            capacity_type: CapacityType::CapacityBlock,
            reservation: Some("cr-1".into()),
            block: Some("cb-1".into()),
        };
        self.members[0].instance = Some(Instance { purchase, ..testing::instance(0) });
        self.look_up(0);
        let reservation = Reservation { end: Some(second(end_hour * HOUR)), ..Reservation::default() };
        self.report.reservations.record(self.now.at, Ok([("cr-1".into(), reservation)].into()));
        let ultraservers = is_ultraserver.map(|is_ultraserver| [("cb-1".into(), is_ultraserver)].into());
        self.report.ultraservers.record(self.now.at, ultraservers);
    }

    /// Polls the five listings of the instances' status. Those of the `failing` checks fail.
    pub fn poll(&mut self, failing: &[Check]) {
        let visible = || self.members.iter().filter_map(|member| Some((&member.instance.as_ref()?.id, &member.status)));
        for check in Check::OF_AN_INSTANCE {
            let results = visible().map(|(id, status)| (id.to_string(), status.results[check as usize].clone()));
            let listed =
                results.filter(|(_, result)| matches!(result, CheckResult::Impaired { .. } | CheckResult::Undecided));
            let outcome = if failing.contains(&check) { Err(error()) } else { Ok(listed.collect()) };
            self.report.check_mut(check).record(self.now.at, outcome);
        }
        let events = visible().filter_map(|(id, status)| Some((id.clone(), status.maintenance.clone()?)));
        self.report.maintenance.record(self.now.at, Ok(events.collect()));
    }

    /// Lets a minute pass, polls, and makes all the writes that follow.
    pub fn next_poll(&mut self, failing: &[Check]) {
        self.pass(60);
        self.poll(failing);
        self.settle();
    }

    pub fn look_up(&mut self, number: usize) {
        let Member { facts, instance, .. } = &mut self.members[number];
        let at = self.now.at;
        let previous = facts.instance.answer.as_ref().map(|answer| &answer.value);
        let found = instance.clone().map(|instance| Match::by_id(Arc::new(instance)));
        let value =
            Finding::after(previous, found, lookup::CompletedLookup { at, waited: Duration::ZERO, witnessed: true });
        facts.instance = lookup::Lookup { answer: Some(Answer { at, value }), failure: None };
    }

    pub fn restart(&mut self) {
        self.report = Report::default();
        self.budget = TaintBudget::default();
        self.now.origin = self.now.at;
        for member in &mut self.members {
            member.facts = Facts::default();
            member.node = Arc::new(testing::node_seen_at(&member.json, self.now.at));
        }
    }

    pub fn assign(&mut self) {
        let nodes: Vec<_> = self.members.iter().map(|member| member.node.clone()).collect();
        self.budget.assign(&nodes, &self.policy.taints, self.now);
    }

    pub fn facts(&self, number: usize) -> Facts {
        let Member { node, facts, .. } = &self.members[number];
        let may_taint = self.budget.may_taint(node, &self.policy.taints, self.now.wall);
        Facts { report: Arc::new(self.report.clone()), may_taint, ..facts.clone() }
    }

    /// Plans one Node as the controller does, answers its questions, and returns its writes.
    pub fn plan(&mut self, number: usize) -> Vec<PlannedWrite> {
        let (node, facts) = (self.members[number].node.clone(), self.facts(number));
        self.budget.note(&node, need(&node, &facts, &self.policy, self.now));
        let Plan { writes, asks, wake, .. } = plan(&node, &facts, &self.policy, self.now);
        assert!(wake.is_none_or(|wake| wake > self.now.at));
        for ask in asks.iter().filter(|_| self.answers_questions).collect::<Vec<_>>() {
            if let Ask::Status(_) = ask {
                let member = &mut self.members[number];
                let value = member.instance.as_ref().map(|_| member.status.clone());
                member.facts.status.answer = Some(Answer { at: self.now.at, value });
            } else {
                self.look_up(number);
            }
        }
        writes
    }

    pub fn write(&mut self, number: usize, writes: Vec<PlannedWrite>) {
        let member = &mut self.members[number];
        for PlannedWrite { write, .. } in writes {
            testing::apply(&mut member.json, &write.request(&member.node, self.now.wall));
            let ours = Vec::from_iter(Part::iter());
            member.node = Arc::new(testing::node_seen_at(&member.json, self.now.at).succeeding(&member.node, &ours));
            self.writes += 1;
        }
    }

    /// Has another writer change the first Node, a second from now.
    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        self.pass(1);
        let member = &mut self.members[0];
        change(&mut member.json);
        member.node = Arc::new(testing::node_seen_at(&member.json, self.now.at).succeeding(&member.node, &[]));
    }

    pub fn settle(&mut self) {
        for _ in 0..6 {
            for number in 0..self.members.len() {
                let writes = self.plan(number);
                self.write(number, writes);
            }
            self.assign();
        }
    }

    pub fn with_taint(&self, key: &str) -> Vec<usize> {
        (0..self.members.len()).filter(|&number| self.node(number).has_taint(key)).collect()
    }

    /// The status of one of the first Node's conditions.
    pub fn status(&self, kind: ConditionType) -> Option<Status> {
        self.node(0).condition(kind).map(|condition| condition.status)
    }
}
