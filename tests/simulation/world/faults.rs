//! The faults. Most are spells: for a while, they strike the calls that they cover.

use std::time::Duration;

use tokio::time::Instant;

use super::{MINUTE, World, sites::Site};

/// A kind of fault. A run counts each, and a set of seeds fails if one has never struck.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    AwsThrottling,
    AwsError,
    /// IAM denies an action.
    AwsDenial,
    /// The call takes effect, and its reply never comes.
    AwsLostReply,
    /// The reply comes seconds after it was true.
    AwsLateReply,
    /// The reply stops before its first list.
    AwsCutReply,
    /// The credentials lead to an account that has none of our instances.
    WrongAccount,
    ZoneOutage,
    /// EC2 does not list an instance that exists.
    ListingLag,
    ApiThrottling,
    ApiError,
    /// RBAC denies a verb.
    ApiDenial,
    /// The request reaches the server seconds after it was sent, perhaps when its sender is dead.
    ApiLateRequest,
    ApiLostReply,
    ApiLateReply,
    ApiCutReply,
    /// A watch stays open, and delivers nothing more.
    StaleWatch,
    /// The API server refuses connections, and comes back without its history.
    ApiRestart,
    /// A process stands still, for longer than the Lease or not.
    Pause,
    Crash,
    /// A process gets SIGTERM, and a new one takes its place.
    Rollout,
}

impl Fault {
    pub const OF_AWS_CALLS: [Self; 7] = [
        Self::AwsThrottling,
        Self::AwsError,
        Self::AwsDenial,
        Self::AwsLostReply,
        Self::AwsLateReply,
        Self::AwsCutReply,
        Self::WrongAccount,
    ];
    pub const OF_API_REQUESTS: [Self; 8] = [
        Self::ApiRestart,
        Self::ApiThrottling,
        Self::ApiError,
        Self::ApiDenial,
        Self::ApiLateRequest,
        Self::ApiLostReply,
        Self::ApiLateReply,
        Self::ApiCutReply,
    ];
}

/// A fault that is on. A field that is `None` covers everything.
#[derive(Clone, Debug)]
pub struct Spell {
    pub fault: Fault,
    pub site: Option<Site>,
    /// An action of AWS, or a verb and a resource such as `patch nodes`. For a Lease, its name follows.
    pub action: Option<&'static str>,
    /// The name of a replica.
    pub replica: Option<String>,
    /// The share of the covered calls that it strikes.
    pub share: f64,
    pub until: Option<Instant>,
}

/// A call that a spell may cover.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub site: Option<Site>,
    pub action: &'a str,
    pub replica: &'a str,
}

impl Spell {
    /// One that strikes every call, until the world calms down.
    pub fn of(fault: Fault) -> Self {
        Self { fault, site: None, action: None, replica: None, share: 1.0, until: None }
    }

    pub fn on(self, action: &'static str) -> Self {
        Self { action: Some(action), ..self }
    }

    pub fn lasting(self, length: Duration) -> Self {
        Self { until: Some(Instant::now() + length), ..self }
    }

    pub fn covers(&self, call: Call<'_>) -> bool {
        self.site.is_none_or(|site| Some(site) == call.site)
            && self.action.is_none_or(|action| action == call.action)
            && self.replica.as_ref().is_none_or(|replica| replica == call.replica)
    }
}

impl World {
    pub fn cast(&mut self, spell: Spell) {
        let Spell { fault, site, action, replica, share, until } = &spell;
        let length = until.map(|until| until - Instant::now());
        self.trace
            .step(format_args!("FAULT {fault} for {length:?}: {share} of {action:?} in {site:?} from {replica:?}"));
        if *fault == Fault::ApiRestart {
            self.api.compact();
            self.api_changed.notify_waiters();
        }
        self.spells.push(spell);
    }

    /// The first of these `faults` that strikes the call, if one does.
    pub fn fault_for(&mut self, call: Call<'_>, faults: &[Fault]) -> Option<Fault> {
        let mut covering = self.spells.iter().filter(|spell| faults.contains(&spell.fault) && spell.covers(call));
        let fault = covering.find(|spell| self.rng.f64() < spell.share)?.fault;
        self.count(fault);
        // A denial is remembered for five minutes. After any other fault a watch or a backoff can take one.
        match fault {
            Fault::ApiDenial if call.action.contains("configmaps") => self.excuse_the_history(MINUTE * 5),
            _ if call.site.is_none() => self.excuse_the_history(MINUTE),
            _ => {}
        }
        Some(fault)
    }

    pub fn count(&mut self, fault: Fault) {
        *self.strikes.entry(fault).or_default() += 1;
    }

    pub fn is_under(&self, fault: Fault) -> bool {
        self.spells.iter().any(|spell| spell.fault == fault)
    }

    pub fn begin_zone_outage(&mut self, zone: &str, length: Duration) {
        self.sites.home().cloud().outage = Some(zone.into());
        self.count(Fault::ZoneOutage);
        self.cast(Spell::of(Fault::ZoneOutage).lasting(length));
    }

    pub(super) fn end_spells_that_are_over(&mut self) {
        self.spells.retain(|spell| spell.until.is_none_or(|until| Instant::now() < until));
        if !self.is_under(Fault::ZoneOutage) {
            self.sites.home().cloud().outage = None;
        }
    }

    /// Ends every spell. It changes nothing in the cluster.
    pub fn calm_down(&mut self) {
        self.trace.step("the faults stop");
        self.spells.clear();
        self.end_spells_that_are_over();
    }
}
