//! What the polls and the look-ups say about one Node, and where they say nothing.
//!
//! A listing shows the instances that fail a check. One that drops out of it may have recovered. But it may also be
//! rebooting or stopped, or the credentials may be another account's. So its site is asked about that very instance,
//! and only the answer ends the fault. While nobody can be asked, the fault is [`News::Unchecked`].

use jiff::Timestamp;
use strum::IntoEnumIterator;
use tokio::time::Instant;

use super::{Policy, conditions::is_our_maintenance, dates};
use crate::{
    model::{
        capacity::{Dates, Purchase},
        health::{Check, CheckResult, InstanceStatus, Maintenance, Polled},
        ids::InstanceId,
        instance::{Instance, State},
        label::Label,
        lookup::{Answer, Ask, Facts},
        node::IMPAIRED,
        overwrite::Part,
        problem::ConditionType,
    },
    plan::{Node, Now, Plan},
};

/// After how many polls without an answer a fault is no longer asserted, so that nothing is replaced on old news.
const STALE_AFTER_POLLS: u32 = 5;

/// What is known of one check, or of one date.
#[derive(Clone, Copy, Debug)]
pub enum News<T> {
    /// EC2's word about this instance.
    Answered(T),
    /// Nothing is to change: there is nothing to ask, or an answer is on its way.
    None,
    /// EC2 cannot be asked about the instance.
    Unchecked { last_answered: Instant, cause: UncheckedCause },
}

/// Why EC2 cannot be asked about an instance.
#[derive(Clone, Copy, Debug)]
pub enum UncheckedCause {
    CallsFail,
    NoSiteHasIt,
}

/// All that is known of one Node's health.
pub struct HealthNews<'a> {
    pub checks: Vec<(Check, News<&'a CheckResult>)>,
    /// The earliest scheduled event, if there is one.
    pub maintenance: News<Option<&'a Maintenance>>,
    /// When the termination of the Node's Capacity Block begins, if it is in one.
    pub termination: News<Option<Timestamp>>,
    /// The Node's two dates, with the news applied to them.
    pub dates: Dates,
    /// How the instance was bought. It is `None` unless the instance is known to be up, since a stopped one is in no
    /// reservation.
    pub purchase: Option<&'a Purchase>,
    /// Whether EC2 has said of this very instance that each of its checks passes.
    pub passes_all: bool,
}

/// One Node's view of the facts.
struct NodeFacts<'a, 'p> {
    node: &'a Node,
    facts: &'a Facts,
    policy: &'p Policy,
    now: Now,
    plan: &'p mut Plan,
}

impl<T> News<T> {
    pub fn answered(self) -> Option<T> {
        if let Self::Answered(answer) = self { Some(answer) } else { None }
    }
}

impl Policy {
    /// Whether an answer from `last_answered` is too old to go by.
    pub(super) fn is_stale(&self, last_answered: Instant, now: Now) -> bool {
        now.since(now.slot(last_answered, self.poll_period)) >= self.poll_period.saturating_mul(STALE_AFTER_POLLS)
    }
}

impl<'a> HealthNews<'a> {
    /// Reads the facts, and puts into the `plan` the questions that they leave open.
    pub fn gather(plan: &mut Plan, node: &'a Node, facts: &'a Facts, policy: &Policy, now: Now) -> Self {
        let mut reader = NodeFacts { node, facts, policy, now, plan };
        let purchase = reader.purchase();
        let maintenance = reader.maintenance();
        let termination = dates::termination(
            node,
            purchase,
            reader.current(&facts.report.reservations),
            facts.report.ultraservers.answer.as_ref().map(|answer| &answer.value),
        );
        let dates = Dates {
            maintenance: maintenance.answered().map_or(node.dates.maintenance, |event| Some(event?.start)),
            termination: termination.answered().unwrap_or(node.dates.termination),
        };
        let mut checks: Vec<_> = Check::iter().map(|check| (check, reader.check(check, purchase))).collect();
        reader.heed_the_other_checks(&mut checks);

        let has_fault = Check::iter().any(|check| node.condition(check.condition()).is_some());
        let has_bare_taint = node.has_taint(IMPAIRED) && !has_fault;
        let passes_all = has_bare_taint && reader.passes_all();
        // A poll that repeats the one before it is announced to no Node. These Nodes may be waiting for one.
        if has_fault || node.overwrites.of(Part::Health).is_some_and(|at| !policy.is_stale(at, now)) {
            plan.every(policy.poll_period, now);
        }
        Self { checks, maintenance, termination, dates, purchase, passes_all }
    }

    /// The news of a Node in a region where we have no site.
    pub fn without_a_site(plan: &mut Plan, node: &Node, policy: &Policy, now: Now) -> Self {
        if node.faults().next().is_some() {
            plan.every(policy.poll_period, now);
        }
        let last_answered = node.timeline.first_seen.max(now.origin);
        let unchecked = News::Unchecked { last_answered, cause: UncheckedCause::NoSiteHasIt };
        Self {
            checks: Check::iter().map(|check| (check, unchecked)).collect(),
            maintenance: News::None,
            termination: News::None,
            dates: node.dates,
            purchase: None,
            passes_all: false,
        }
    }
}

impl<'a> NodeFacts<'a, '_> {
    fn check(&mut self, check: Check, purchase: Option<&Purchase>) -> News<&'a CheckResult> {
        if check == Check::Interconnect {
            return self.interconnect(purchase);
        }
        let is_marked = self.node.condition(check.condition()).is_some();
        self.listed_or_asked(
            self.facts.report.check(check),
            is_marked,
            |results, id| results.get(&**id),
            |status| status.map_or(Some(&CheckResult::Undecided), |status| status.results.get(check as usize)),
        )
    }

    /// The answer that ends one fault speaks of the other checks too. If one of those fails, its fault begins now. If
    /// one has yet to run, no fault ends, so that a Node which was sick takes no pods before every check has run.
    fn heed_the_other_checks(&self, checks: &mut [(Check, News<&'a CheckResult>)]) {
        let Some(status) = self.facts.status.answer.as_ref().and_then(|answer| answer.value.as_ref()) else { return };
        let passes = |news: &News<&CheckResult>| matches!(news, News::Answered(CheckResult::Passes));
        let ends_a_fault =
            |(check, news): &(Check, _)| passes(news) && self.node.condition(check.condition()).is_some();
        if !checks.iter().take(status.results.len()).any(ends_a_fault) {
            return;
        }
        for ((_, news), result) in checks.iter_mut().zip(&status.results) {
            if matches!(result, CheckResult::Impaired { .. }) {
                *news = News::Answered(result);
            } else if passes(news) && status.results.contains(&CheckResult::NotRun) {
                *news = News::Answered(&CheckResult::NotRun);
            }
        }
    }

    fn maintenance(&mut self) -> News<Option<&'a Maintenance>> {
        let node = self.node;
        let has_bare_label = node.label(Label::AvailableUntil).is_some() && node.dates.earlier().is_none();
        let has_condition = node.condition(ConditionType::MaintenancePlanned).is_some_and(is_our_maintenance);
        self.listed_or_asked(
            &self.facts.report.maintenance,
            node.dates.maintenance.is_some() || has_bare_label || has_condition,
            |events, id| events.get(id).map(Some),
            |status| Some(status?.maintenance.as_ref()),
        )
    }

    /// What the `listing` has for the instance. If the Node `is_marked` although the listing has nothing, the
    /// instance's own status decides.
    fn listed_or_asked<L, T>(
        &mut self,
        listing: &'a Polled<L>,
        is_marked: bool,
        listed: impl Fn(&'a L, &InstanceId) -> Option<T>,
        asked: impl Fn(Option<&'a InstanceStatus>) -> Option<T>,
    ) -> News<T> {
        let id = self.instance().map(|instance| &instance.id);
        let Some(id) = id.or(self.node.instance_id().filter(|_| self.facts.instance.answer.is_none())) else {
            return self.without_instance();
        };
        let Some(answer) = self.usable(listing) else { return self.without_listing(listing) };
        match listed(&answer.value, id) {
            Some(entry) if self.is_current(answer.at) => return News::Answered(entry),
            None if !is_marked => return News::None,
            Some(_) | None => {}
        }
        match self.own_status(answer.at) {
            News::Answered(status) => asked(status).map_or(News::None, News::Answered),
            News::None => News::None,
            News::Unchecked { last_answered, cause } => News::Unchecked { last_answered, cause },
        }
    }

    /// The instance's own status, from the poll that began `listed_at` or later. It is asked for once in each poll.
    fn own_status(&mut self, listed_at: Instant) -> News<Option<&'a InstanceStatus>> {
        // Only the site that has found the instance can speak for it.
        let Some(instance) = self.instance() else { return self.without_instance() };
        let period = self.policy.poll_period;
        let valid = self.now.slot(listed_at, period).max(self.node.answers_count_from(Part::Health));
        let status = &self.facts.status;
        let ask = Ask::Status(instance.id.clone());
        if status.since(self.plan.every(period, self.now).max(valid)).is_none() && !self.plan.asks.contains(&ask) {
            self.plan.asks.push(ask);
        }
        match (status.since(valid), &status.failure) {
            (Some(answer), _) => News::Answered(answer.value.as_ref()),
            (None, Some(failure)) => News::Unchecked { last_answered: failure.since, cause: UncheckedCause::CallsFail },
            (None, None) => News::None,
        }
    }

    fn passes_all(&mut self) -> bool {
        let Some(answer) = self.usable(self.facts.report.check(Check::System)) else { return false };
        let status = self.own_status(answer.at).answered().flatten();
        status.is_some_and(|status| status.results.iter().all(|result| *result == CheckResult::Passes))
    }

    fn interconnect(&self, purchase: Option<&Purchase>) -> News<&'a CheckResult> {
        let listing = self.facts.report.check(Check::Interconnect);
        match (self.instance(), purchase.map(|purchase| &purchase.block)) {
            (None, _) => self.without_instance(),
            (Some(instance), _) if !is_up(instance) => News::Answered(&CheckResult::NotRun),
            (_, None) => self.without_listing(self.facts.report.check(Check::System)),
            (_, Some(None)) => News::Answered(&CheckResult::Passes),
            (_, Some(Some(block))) => match self.current(listing) {
                Some(results) => News::Answered(results.get(&**block).unwrap_or(&CheckResult::Undecided)),
                None => self.without_listing(listing),
            },
        }
    }

    fn purchase(&self) -> Option<&'a Purchase> {
        let is_current = self.facts.instance.answer.as_ref().is_some_and(|answer| self.is_current(answer.at));
        let instance = self.instance().filter(|instance| is_up(instance))?;
        (is_current && self.facts.report.has_status()).then_some(&instance.purchase)
    }

    fn instance(&self) -> Option<&'a Instance> {
        Some(super::identify(self.node, self.facts).ok()?.instance)
    }

    /// Whether an answer from that time may undo what another writer has put on the Node.
    fn is_current(&self, at: Instant) -> bool {
        self.node.overwrites.of(Part::Health).is_none_or(|overwritten| at >= overwritten)
    }

    /// The latest answer of a listing, unless its polls have been failing for too long.
    fn usable<L>(&self, listing: &'a Polled<L>) -> Option<&'a Answer<L>> {
        let answer = listing.answer.as_ref()?;
        (listing.failure.is_none() || !self.policy.is_stale(answer.at, self.now)).then_some(answer)
    }

    fn current<L>(&self, listing: &'a Polled<L>) -> Option<&'a L> {
        self.usable(listing).filter(|answer| self.is_current(answer.at)).map(|answer| &answer.value)
    }

    fn without_listing<L, T>(&self, listing: &Polled<L>) -> News<T> {
        if listing.failure.is_some() {
            let last_answered = listing.answer.as_ref().map_or(self.now.origin, |answer| answer.at);
            return News::Unchecked { last_answered, cause: UncheckedCause::CallsFail };
        }
        // The listings of a Node's site are known only once the site is.
        if self.instance().is_none() { self.without_instance() } else { News::None }
    }

    fn without_instance<T>(&self) -> News<T> {
        let lookup = &self.facts.instance;
        let first_asked = self.node.timeline.first_seen.max(self.now.origin);
        let last_answered = lookup.absence().map_or(first_asked, |absence| absence.since);
        match (&lookup.answer, &lookup.failure) {
            (_, Some(failure)) => {
                let last_answered = if lookup.answer.is_some() { last_answered } else { failure.since };
                News::Unchecked { last_answered, cause: UncheckedCause::CallsFail }
            }
            (Some(_), None) => News::Unchecked { last_answered, cause: UncheckedCause::NoSiteHasIt },
            (None, None) => News::None,
        }
    }
}

fn is_up(instance: &Instance) -> bool {
    matches!(instance.state, State::Pending | State::Running)
}
