//! DescribeInstanceTopology: full batches at the quota's pace, and memory of what is not worth asking.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use aws_sdk_ec2::operation::describe_instance_topology::builders::DescribeInstanceTopologyFluentBuilder as Request;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::info;

use super::{Ec2, convert, filter, texts};
use crate::{
    aws::{Token, lookup_queue::LookupQueue, paging::Page},
    config::settings::TopologySettings,
    metrics::{METRICS, NegativeCache, SyncSource},
    model::{
        action::Action::DescribeInstanceTopology,
        allowlist::Allowlist,
        aws_error::{AwsError, ErrorKind},
        ids::{InstanceId, InstanceType, NodeName},
        topology::{AskedState, Topology, TopologyAnswer, TopologyOutcome, TopologyRefusal},
    },
    plan::lookup::{
        bisection::FailedBatch,
        listing::{FilteredListing, Strategy},
        spacing::RoutineChecks,
        write_off,
    },
    runtime::inbox::Subscribers,
};

const IDS_PER_CALL: usize = 100;
/// How many waiting questions decide whether a listing could pay, and what it filters by.
const BACKLOG_SAMPLE: usize = 2000;

/// What EC2 has said about topology, for single instances and for whole types.
pub struct Topologies {
    pub lookups: LookupQueue<InstanceId, AskedState, TopologyAnswer>,
    allowlist: Allowlist,
    /// Types that have ever shown a topology. One empty answer must not write off its siblings.
    proven_types: Mutex<BTreeSet<InstanceType>>,
    /// The types that have no topology, each with the time until which we go by that.
    unsupported_types: Mutex<BTreeMap<InstanceType, Instant>>,
    /// EC2's latest refusal of the whole action.
    refusal: Mutex<Option<TopologyRefusal>>,
    /// How long we go by a lack of support. A type or a region gains it rarely.
    unsupported_ttl: Duration,
    /// How long we go by a denial. Somebody is likely to be fixing IAM right now.
    denied_ttl: Duration,
    strategy: Mutex<Strategy>,
}

fn count_hit(cache: NegativeCache) {
    METRICS.cache_hits.get_or_create(&[("cache", cache.into())]).inc();
}

impl Topologies {
    pub fn new(settings: &TopologySettings, answered: Arc<Subscribers<NodeName>>) -> Self {
        let routine = RoutineChecks::FillRoom { gap: RoutineChecks::gap_within(settings.quota) };
        Self {
            lookups: LookupQueue::new(answered).with_routine_checks(routine),
            allowlist: settings.policy.allowlist.clone(),
            proven_types: Mutex::default(),
            unsupported_types: Mutex::default(),
            refusal: Mutex::default(),
            unsupported_ttl: settings.unsupported_ttl,
            denied_ttl: settings.denied_ttl,
            strategy: Mutex::default(),
        }
    }

    /// The refusal that is in force, if any. Each use counts as a hit of the cache.
    pub fn recall_refusal(&self) -> Option<TopologyRefusal> {
        let refusal = self.refusal.lock().clone().filter(|refusal| Instant::now() < refusal.until)?;
        let is_denial = refusal.error.kind() == ErrorKind::Unauthorized;
        count_hit(if is_denial { NegativeCache::Denied } else { NegativeCache::UnsupportedRegion });
        Some(refusal)
    }

    /// Whether the type is known to have no topology. Each such answer counts as a hit of the cache.
    pub fn recall_lack_of_support(&self, instance_type: &InstanceType) -> bool {
        let is_unsupported =
            self.unsupported_types.lock().get(instance_type).is_some_and(|&until| Instant::now() < until);
        if is_unsupported {
            count_hit(NegativeCache::UnsupportedType);
        }
        is_unsupported
    }

    /// Notes that an instance of this type has a topology.
    pub fn prove(&self, instance_type: InstanceType) {
        if self.proven_types.lock().insert(instance_type.clone()) {
            self.unsupported_types.lock().remove(&instance_type);
        }
    }

    pub async fn run(&self, ec2: &Ec2) {
        self.lookups
            .serve(&ec2.caller, DescribeInstanceTopology, IDS_PER_CALL, |token| self.next_call(ec2, token))
            .await;
    }

    async fn next_call(&self, ec2: &Ec2, token: Token) {
        let now = Instant::now();
        let Some(page_size) = self.strategy.lock().page_size(now) else {
            return self.ask_by_id(ec2, token, IDS_PER_CALL).await;
        };
        let mut backlog = self.lookups.front(BACKLOG_SAMPLE);
        backlog.retain(|asked| self.proven_types.lock().contains(&asked.instance_type));
        let listing = self.strategy.lock().next(&backlog, now);
        match listing {
            Some(listing) => self.list(ec2, token, listing).await,
            // No more than fits a page: further pages would hold up a Node that joins meanwhile.
            None if !backlog.is_empty() => self.ask_by_id(ec2, token, page_size.min(IDS_PER_CALL)).await,
            None => self.ask_by_id(ec2, token, IDS_PER_CALL).await,
        }
    }

    async fn ask_by_id(&self, ec2: &Ec2, token: Token, most: usize) {
        let started = Instant::now();
        let call = async |token, ids: &[InstanceId]| {
            ec2.caller.metrics.record_batch(DescribeInstanceTopology, ids.len());
            let at = Instant::now();
            let request = ec2.sdk.describe_instance_topology().set_instance_ids(Some(texts(ids)));
            let page = async |token, cursor| {
                let Page { items, cursor } = fetch_page(ec2, token, request.clone().set_next_token(cursor)).await?;
                if cursor.is_some() {
                    self.strategy.lock().saw_page(items.len(), Instant::now());
                }
                // No Node waits for the pages after its own.
                let ids = items.iter().map(|(id, _)| id.clone()).collect();
                self.accept(items, at);
                Ok(Page { items: ids, cursor })
            };
            let found: BTreeSet<_> = ec2.caller.pages(token, page).await?.into_iter().collect();
            self.accept_nothing(ids.iter().filter(|id| !found.contains(id)), at);
            Ok(())
        };
        for FailedBatch { ids, error } in ec2.caller.bisect_on_bad_id(token, self.lookups.take(most), call).await {
            if error.is_about_an_id() {
                let outcome = TopologyOutcome::Rejected(Arc::new(error));
                for id in &ids {
                    self.lookups.reject(id, started, |asked| TopologyAnswer { asked, outcome: outcome.clone() });
                }
            } else {
                self.fail(&ids, started, error);
            }
        }
    }

    /// Reads one page of a listing. A listing only ever adds layers: only a call by ID can say that an instance has
    /// none.
    async fn list(&self, ec2: &Ec2, token: Token, listing: FilteredListing) {
        let at = Instant::now();
        let filters =
            vec![filter("instance-type", &listing.instance_types), filter("availability-zone", &listing.zones)];
        let request = ec2.sdk.describe_instance_topology().set_filters(Some(filters)).max_results(100);
        match fetch_page(ec2, token, request.set_next_token(listing.cursor.clone())).await {
            Ok(Page { items, cursor }) => {
                let answered = self.accept(items, at);
                self.strategy.lock().listed(listing, answered, cursor, Instant::now());
            }
            Err(error) if error.kind() == ErrorKind::Throttled => {
                self.strategy.lock().postpone(listing, Instant::now());
                self.fail(&[], at, error);
            }
            Err(_) => self.strategy.lock().give_up(Instant::now()),
        }
    }

    /// Takes the topologies that EC2 has `found` as answers, and returns how many open questions they close.
    fn accept(&self, found: Vec<(InstanceId, Topology)>, at: Instant) -> usize {
        let mut answered = 0;
        for (id, topology) in found {
            let was_open = self.lookups.answer(&id, at, |asked, _| {
                self.prove(asked.instance_type.clone());
                TopologyAnswer { asked, outcome: TopologyOutcome::Layers(topology.into()) }
            });
            answered += usize::from(was_open);
        }
        answered
    }

    /// Answers that these instances have no topology, and writes off the types for which that follows.
    fn accept_nothing<'a>(&self, ids: impl Iterator<Item = &'a InstanceId>, at: Instant) {
        let mut written_off = BTreeSet::new();
        for id in ids {
            self.lookups.answer(id, at, |asked, _| {
                if write_off::follows_from_empty_answer(&asked, &self.allowlist, &self.proven_types.lock()) {
                    written_off.insert(asked.instance_type.clone());
                }
                TopologyAnswer { asked, outcome: TopologyOutcome::Nothing { received: Instant::now() } }
            });
        }
        for instance_type in written_off {
            info!(%instance_type, "this type has no topology; not asking again until the cache expires");
            self.unsupported_types.lock().insert(instance_type.clone(), Instant::now() + self.unsupported_ttl);
            self.lookups.dismiss(|asked| asked.instance_type == instance_type);
        }
    }

    fn fail(&self, ids: &[InstanceId], at: Instant, error: AwsError) {
        let ttl = match error.kind() {
            ErrorKind::Unauthorized => self.denied_ttl,
            ErrorKind::Unsupported => self.unsupported_ttl,
            _ => return self.lookups.fail(ids, at, &error),
        };
        *self.refusal.lock() = Some(TopologyRefusal { error: Arc::new(error), until: Instant::now() + ttl });
        self.lookups.dismiss(|_| true);
    }
}

async fn fetch_page(ec2: &Ec2, token: Token, request: Request) -> Result<Page<(InstanceId, Topology)>, AwsError> {
    let reply = ec2.caller.read_once(token, request.send()).await?;
    METRICS.synced(SyncSource::Topology);
    Ok(Page::new(reply.instances().iter().filter_map(convert::topology), reply.next_token()))
}
