//! Instance look-ups: by ID, and by name or address for Nodes that have no providerID.
//!
//! IDs go in a filter, where an unknown one matches nothing. As `InstanceId.N` it would fail the whole call.
//! But while a zone is down, EC2 answers only calls whose `InstanceId.N` all lie elsewhere, so that is the fallback.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    net::IpAddr,
    sync::Arc,
};

use aws_sdk_ec2::{operation::describe_instances::builders::DescribeInstancesFluentBuilder as Request, types::Filter};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Ec2, LARGEST_PAGE, MAX_FILTER_VALUES, convert, filter, texts};
use crate::{
    aws::{Token, lookup_queue::LookupQueue, paging::Page, quotas},
    metrics::{METRICS, SyncSource},
    model::{
        action::Action::{DescribeInstanceTopology, DescribeInstances},
        aws_error::{AwsError, ErrorKind},
        ids::{ClusterId, InstanceId, NodeName, ReservationId, Zone},
        instance::Instance,
        lookup::{Answer, CompletedLookup, Finding, Lookup, Match},
        problem::{Problem, Reason},
        search::{Cluster, MatchQuality, Search},
    },
    plan::lookup::{search::pick, spacing::RoutineChecks, witnesses},
    runtime::inbox::Subscribers,
};

const LIVE_STATES: [&str; 5] = ["pending", "running", "shutting-down", "stopping", "stopped"];
const IDS_PER_CALL: usize = MAX_FILTER_VALUES - witnesses::COUNT;
/// The size of a batch of routine checks. It is half a full call, because nothing else runs while a reply is parsed,
/// and no Node waits for these.
const ROUTINE_IDS_PER_CALL: usize = 100;
/// A page of 1,000 of the largest instances would pass the size limit of a reply.
const INSTANCES_PER_PAGE: i32 = 200;
const SEARCHES_PER_CALL: usize = (MAX_FILTER_VALUES - LIVE_STATES.len()) / 3;

/// A function that chooses the instances to name as [`witnesses`].
pub type Witnesses<'a> = &'a dyn Fn() -> Vec<InstanceId>;

/// What EC2 has said about the Nodes' instances.
pub struct Instances {
    /// The look-ups by ID. Each question has the instance's zone, if the providerID names one.
    pub by_id: LookupQueue<InstanceId, Option<Zone>, Finding>,
    pub by_name: LookupQueue<Search, (), Finding>,
    cluster: Option<Cluster>,
}

impl Ec2 {
    /// Looks up one instance outside any batch, for start-up and for `doctor`.
    pub async fn instance(&self, id: &InstanceId) -> Result<Option<Arc<Instance>>, AwsError> {
        Ok(describe_any(self, "instance-id", vec![id]).await?.pop())
    }

    /// Describes instances that are no Node's, and so have no place in a look-up queue.
    pub async fn instances(&self, ids: &[InstanceId]) -> Result<Vec<Arc<Instance>>, AwsError> {
        self.instances_by("instance-id", ids).await
    }

    pub async fn instances_in(&self, reservations: &[ReservationId]) -> Result<Vec<Arc<Instance>>, AwsError> {
        self.instances_by("capacity-reservation-id", reservations).await
    }

    pub async fn instances_tagged_for(&self, cluster: &ClusterId) -> Result<Vec<Arc<Instance>>, AwsError> {
        let mut found = self.instances_by("tag-key", &[&cluster.tag(), ClusterId::LEGACY_TAG]).await?;
        found.retain(|instance| instance.clusters.contains(cluster));
        Ok(found)
    }

    async fn instances_by(&self, name: &str, values: &[impl Display]) -> Result<Vec<Arc<Instance>>, AwsError> {
        let mut found = Vec::new();
        for batch in values.chunks(MAX_FILTER_VALUES) {
            found.extend(self.list_instances(filter(name, batch), INSTANCES_PER_PAGE).await?);
        }
        Ok(found)
    }

    /// Describes a batch from a look-up queue. The queue halves a batch that is too slow or too heavy.
    async fn describe_batch(&self, token: Token, filters: &[Filter]) -> Result<Vec<Arc<Instance>>, AwsError> {
        let request = self.sdk.describe_instances().set_filters(Some(filters.to_vec())).max_results(LARGEST_PAGE);
        let list = async |token, managed| {
            self.fetch_instances(token, request.clone().set_include_managed_resources(managed)).await
        };
        self.with_managed_instances(token, list).await
    }

    /// Makes a listing that no queue stands behind. A page that is too slow or too heavy is halved here.
    async fn list_instances(&self, filter: Filter, largest: i32) -> Result<Vec<Arc<Instance>>, AwsError> {
        let request = self.sdk.describe_instances().filters(filter);
        let list = async |token, managed| {
            let request = request.clone().set_include_managed_resources(managed);
            let page = async |token, cursor, size| {
                self.fetch_instance_page(token, request.clone().set_next_token(cursor).max_results(size)).await
            };
            self.caller.sized_pages(token, largest, page).await
        };
        self.with_managed_instances(self.caller.token(DescribeInstances).await, list).await
    }

    async fn fetch_instances(&self, token: Token, request: Request) -> Result<Vec<Arc<Instance>>, AwsError> {
        let page = async |token, cursor| self.fetch_instance_page(token, request.clone().set_next_token(cursor)).await;
        self.caller.pages(token, page).await
    }

    async fn fetch_instance_page(&self, token: Token, request: Request) -> Result<Page<Arc<Instance>>, AwsError> {
        let reply = self.caller.read_once(token, request.send()).await?;
        METRICS.synced(SyncSource::Instances);
        let instances = reply.reservations().iter().flat_map(|reservation| reservation.instances());
        let instances = instances.filter_map(|instance| convert::instance(instance, &self.tag_labels));
        Ok(Page::new(instances.map(Arc::new), reply.next_token()))
    }
}

impl Instances {
    pub fn new(cluster: Option<Cluster>, answered: &Arc<Subscribers<NodeName>>) -> Self {
        let gap = RoutineChecks::gap_within(quotas::DESCRIBING);
        let routine = RoutineChecks::KeepApart { gap, batch: ROUTINE_IDS_PER_CALL };
        let by_id =
            LookupQueue::new(answered.clone()).with_routine_checks(routine).followed_by(DescribeInstanceTopology);
        Self { by_id, by_name: LookupQueue::new(answered.clone()), cluster }
    }

    /// What is known of a search. Without a cluster ID a name proves nothing, and that is the answer at any time.
    pub fn searched(&self, search: &Search) -> Lookup<Finding> {
        if self.cluster.is_some() {
            return self.by_name.peek(search);
        }
        let message = "The Node has no providerID, and the controller has no cluster ID to search by. \
                       Set KubernetesClusterID in the cloud config.";
        let problem = Problem::new(Reason::InstanceNotFound, message);
        let value = Finding::Doubtful { problem, quality: MatchQuality::default() };
        Lookup { answer: Some(Answer { at: Instant::now(), value }), failure: None }
    }

    pub async fn run(&self, ec2: &Ec2, witnesses: Witnesses<'_>) {
        let look_up = |token| self.look_up(ec2, token, witnesses);
        let by_id = self.by_id.serve(&ec2.caller, DescribeInstances, IDS_PER_CALL, look_up);
        let Some(cluster) = &self.cluster else { return by_id.await };
        let search = |token| self.search(ec2, token, cluster, witnesses);
        let by_name = self.by_name.serve(&ec2.caller, DescribeInstances, SEARCHES_PER_CALL, search);
        tokio::join!(by_id, by_name);
    }

    async fn look_up(&self, ec2: &Ec2, token: Token, choose_witnesses: Witnesses<'_>) {
        let ids = self.by_id.take(IDS_PER_CALL);
        let at = Instant::now();
        if ids.is_empty() {
            return;
        }
        ec2.caller.metrics.record_batch(DescribeInstances, ids.len());
        // Witnesses ride in the same call, so that one set of credentials both misses this instance and sees others.
        let mut named = ids.clone();
        if ids.iter().any(|id| witnesses::are_needed_for(&self.by_id.peek(id))) {
            named.extend(choose_witnesses().into_iter().filter(|witness| !ids.contains(witness)));
        }
        match ec2.describe_batch(token, &[filter("instance-id", named)]).await {
            Ok(reply) => {
                let found: BTreeMap<_, _> = reply.iter().map(|instance| (&instance.id, instance)).collect();
                for id in &ids {
                    let instance = found.get(id).map(|&instance| Match::by_id(instance.clone()));
                    record(&self.by_id, id, instance, at, witnesses::are_in(&reply));
                }
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => self.ask_each_zone(ec2, ids, at, error).await,
            Err(error) => self.by_id.fail(&ids, at, &error),
        }
    }

    /// Asks zone by zone for the instances of a look-up that failed `at` that time. This only ever finds instances,
    /// since a miss needs witnesses.
    async fn ask_each_zone(&self, ec2: &Ec2, mut ids: Vec<InstanceId>, at: Instant, error: AwsError) {
        // The Nodes hear of the failure now, however long the zones take.
        self.by_id.report(&ids, at, &error);
        let mut zones = BTreeMap::<_, Vec<_>>::new();
        for id in &ids {
            zones.entry(self.by_id.detail(id)).or_default().push(id.clone());
        }
        let most = if error.is_about_size() { ids.len().div_ceil(2) } else { ids.len() };
        let batches = zones.values().flat_map(|ids| ids.chunks(most));
        let found = join_all(batches.map(|ids| self.ask_zone(ec2, ids.to_vec()))).await;
        ids.retain(|id| !found.iter().any(|zone| zone.contains(id)));
        self.by_id.fail(&ids, at, &error);
    }

    /// Asks for instances of one zone by their IDs, and returns those that EC2 has described.
    async fn ask_zone(&self, ec2: &Ec2, ids: Vec<InstanceId>) -> BTreeSet<InstanceId> {
        let found = Mutex::new(BTreeSet::new());
        let call = async |token, ids: &[InstanceId]| {
            let at = Instant::now();
            let request = ec2.sdk.describe_instances().set_instance_ids(Some(texts(ids)));
            for instance in ec2.fetch_instances(token, request).await? {
                let id = instance.id.clone();
                record(&self.by_id, &id, Some(Match::by_id(instance)), at, true);
                found.lock().insert(id);
            }
            Ok(())
        };
        ec2.caller.bisect_on_bad_id(ec2.caller.token(DescribeInstances).await, ids, call).await;
        found.into_inner()
    }

    async fn search(&self, ec2: &Ec2, token: Token, cluster: &Cluster, choose_witnesses: Witnesses<'_>) {
        let searches = self.by_name.take(SEARCHES_PER_CALL);
        let at = Instant::now();
        if searches.is_empty() {
            return;
        }
        let search_all = async {
            let candidates = candidates(ec2, token, &searches, cluster).await?;
            let matches: Vec<_> = searches.iter().map(|search| pick(search, &candidates, cluster)).collect();
            let needs_witnesses = (searches.iter().zip(&matches))
                .any(|(search, found)| found.is_none() && witnesses::are_needed_for(&self.by_name.peek(search)));
            // An instance that merely has a Node's name may be a stranger, so witnesses get a call of their own.
            let witnessed =
                needs_witnesses && witnesses::are_in(&describe_any(ec2, "instance-id", choose_witnesses()).await?);
            Ok((matches, witnessed))
        };
        match search_all.await {
            Ok((matches, witnessed)) => {
                for (search, found) in searches.iter().zip(matches) {
                    record(&self.by_name, search, found, at, witnessed);
                }
            }
            Err(error) => self.by_name.fail(&searches, at, &error),
        }
    }
}

fn record<K: Clone + Ord, Q: Clone>(
    lookups: &LookupQueue<K, Q, Finding>,
    key: &K,
    found: Option<Match>,
    at: Instant,
    witnessed: bool,
) {
    let check = CompletedLookup { at, waited: lookups.waited(key, at), witnessed };
    lookups.answer(key, at, |_, previous| Finding::after(previous, found, check));
}

/// The instances that bear one of the names and, for the Nodes which that leaves open, one of the node IPs.
async fn candidates(
    ec2: &Ec2,
    token: Token,
    searches: &[Search],
    cluster: &Cluster,
) -> Result<Vec<Arc<Instance>>, AwsError> {
    let names = filter("private-dns-name", searches.iter().flat_map(|search| search.dns_patterns(&cluster.region)));
    let mut found = ec2.describe_batch(token, &[names, filter("instance-state-name", LIVE_STATES)]).await?;
    let open =
        searches.iter().filter(|search| pick(search, &found, cluster).is_none_or(|found| found.instance.is_err()));
    let (ipv4, ipv6) = open.filter_map(|search| search.ip).partition(IpAddr::is_ipv4);
    found.extend(describe_any(ec2, "network-interface.addresses.private-ip-address", ipv4).await?);
    found.extend(describe_any(ec2, "network-interface.ipv6-addresses.ipv6-address", ipv6).await?);
    Ok(found)
}

async fn describe_any(ec2: &Ec2, name: &str, values: Vec<impl ToString>) -> Result<Vec<Arc<Instance>>, AwsError> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    ec2.describe_batch(ec2.caller.token(DescribeInstances).await, &[filter(name, values)]).await
}
