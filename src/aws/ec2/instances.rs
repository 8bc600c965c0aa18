//! Instance look-ups: by ID, and by name or address for Nodes that have no providerID.
//!
//! IDs go in a filter, where an unknown one matches nothing. As `InstanceId.N` it would fail the whole call.
//! But while a zone is down, EC2 answers only calls whose `InstanceId.N` all lie elsewhere, so that is the fallback.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
    net::IpAddr,
    sync::Arc,
    time::Instant,
};

use aws_sdk_ec2::{operation::describe_instances::builders::DescribeInstancesFluentBuilder as Request, types::Filter};
use futures::future::join_all;
use parking_lot::Mutex;
use tracing::info;

use super::convert;
use crate::{
    aws::{
        call::{Ec2, Token, filter},
        lookup_queue::LookupQueue,
    },
    metrics::{METRICS, Source, request_label},
    model::{
        aws_error::{Action::DescribeInstances, AwsError, ErrorKind},
        ids::{InstanceId, Zone},
        instance::Instance,
        lookup::{Check, Finding, Match},
        search::{Cluster, Search},
    },
    runtime::inbox::Subscribers,
    timing,
};

/// EC2's limit for all filters of a call together.
const MAX_FILTER_VALUES: usize = 200;
const WITNESSES: usize = 5;
const LIVE_STATES: [&str; 5] = ["pending", "running", "shutting-down", "stopping", "stopped"];
const IDS_PER_CALL: usize = MAX_FILTER_VALUES - WITNESSES;
const SEARCHES_PER_CALL: usize = (MAX_FILTER_VALUES - LIVE_STATES.len()) / 3;

/// Picks up to that many instances of the cluster's Nodes, the likeliest to exist first.
pub type Witnesses = Box<dyn Fn(usize) -> Vec<InstanceId> + Send + Sync>;

pub struct Instances {
    pub by_id: LookupQueue<InstanceId, Option<Zone>, Finding>,
    pub by_name: LookupQueue<Search, (), Finding>,
    cluster: Option<Cluster>,
    witnesses: Witnesses,
}

impl Ec2 {
    /// One instance, outside any batch: for start-up and for `doctor`.
    pub async fn instance(&self, id: &InstanceId) -> Result<Option<Arc<Instance>>, AwsError> {
        Ok(describe_any(self, "instance-id", vec![id]).await?.pop())
    }

    /// Instances that are no Node's, and so have no place in the ledger.
    pub async fn instances(&self, ids: &[InstanceId]) -> Result<Vec<Arc<Instance>>, AwsError> {
        let mut found = Vec::new();
        for batch in ids.chunks(MAX_FILTER_VALUES) {
            found.extend(describe_any(self, "instance-id", batch.to_vec()).await?);
        }
        Ok(found)
    }

    async fn describe_instances(&self, token: Token, filters: &[Filter]) -> Result<Vec<Arc<Instance>>, AwsError> {
        let request = self.sdk.describe_instances().set_filters(Some(filters.to_vec())).max_results(1000);
        if self.skip_managed_until.lock().is_some_and(|until| Instant::now() < until) {
            return self.fetch_instances(token, request).await;
        }
        // A filter does not find the instances that AWS services manage, unless we ask for those too.
        match self.fetch_instances(token, request.clone().include_managed_resources(true)).await {
            Err(error) if error.is_about_a_parameter() => {
                let found = self.fetch_instances(self.token(DescribeInstances).await, request).await?;
                info!("EC2 does not take the parameter IncludeManagedResources; doing without it");
                *self.skip_managed_until.lock() = Some(Instant::now() + timing::REJECTED_PARAMETER_MEMORY);
                Ok(found)
            }
            outcome => outcome,
        }
    }

    async fn fetch_instances(&self, token: Token, request: Request) -> Result<Vec<Arc<Instance>>, AwsError> {
        let page = async |token, cursor| {
            let page = self.call(token, request.clone().set_next_token(cursor).send()).await?;
            let instances = page.reservations().iter().flat_map(|reservation| reservation.instances());
            Ok((instances.filter_map(convert::instance).map(Arc::new).collect(), page.next_token))
        };
        let instances = self.pages(token, page).await?;
        METRICS.synced(Source::Instances);
        Ok(instances)
    }
}

impl Instances {
    pub fn new(cluster: Option<Cluster>, witnesses: Witnesses, answered: &Arc<Subscribers>) -> Self {
        Self {
            by_id: LookupQueue::new(answered.clone()),
            by_name: LookupQueue::new(answered.clone()),
            cluster,
            witnesses,
        }
    }

    pub async fn run(&self, ec2: &Ec2) {
        let by_id = self.by_id.serve(ec2, DescribeInstances, IDS_PER_CALL, |token| self.look_up(ec2, token));
        // Without a cluster ID a name proves nothing, so searches stay unanswered.
        let Some(cluster) = &self.cluster else { return by_id.await };
        let by_name =
            self.by_name.serve(ec2, DescribeInstances, SEARCHES_PER_CALL, |token| self.search(ec2, token, cluster));
        tokio::join!(by_id, by_name);
    }

    async fn look_up(&self, ec2: &Ec2, token: Token) {
        let (ids, at) = (self.by_id.take(IDS_PER_CALL), Instant::now());
        if ids.is_empty() {
            return;
        }
        METRICS.batch_size.get_or_create(&request_label(DescribeInstances)).observe(ids.len() as f64);
        // Witnesses ride in the same call, so that one set of credentials both misses this instance and sees others.
        let missed_before = ids.iter().any(|id| is_missing(self.by_id.peek(id).answer.map(|answer| answer.value)));
        let witnesses = if missed_before { (self.witnesses)(WITNESSES) } else { Vec::new() };
        let values = ids.iter().chain(witnesses.iter().filter(|witness| !ids.contains(witness)));
        let found: HashMap<_, _> = match ec2.describe_instances(token, &[filter("instance-id", values)]).await {
            Ok(found) => found.into_iter().map(|instance| (instance.id.clone(), instance)).collect(),
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                return self.ask_each_zone(ec2, ids, at, error).await;
            }
            Err(error) => return self.by_id.fail(&ids, at, &error),
        };
        for id in &ids {
            let instance = found.get(id).cloned().map(Ok);
            record(&self.by_id, id, instance, at, !found.is_empty());
        }
    }

    /// Rescues what it can from a look-up that failed `at`. It only ever finds instances: a miss needs witnesses.
    async fn ask_each_zone(&self, ec2: &Ec2, mut ids: Vec<InstanceId>, at: Instant, error: AwsError) {
        // The Nodes hear of the failure now, however long the zones take.
        self.by_id.report(&ids, at, &error);
        let mut zones = BTreeMap::<_, Vec<_>>::new();
        for id in &ids {
            zones.entry(self.by_id.detail(id)).or_default().push(id.clone());
        }
        let found = join_all(zones.into_values().map(|ids| self.ask_zone(ec2, ids))).await;
        ids.retain(|id| !found.iter().any(|zone| zone.contains(id)));
        self.by_id.fail(&ids, at, &error);
    }

    /// Returns the instances that it found.
    async fn ask_zone(&self, ec2: &Ec2, ids: Vec<InstanceId>) -> HashSet<InstanceId> {
        let found = Mutex::new(HashSet::new());
        let call = async |token, ids: &[InstanceId]| {
            let (names, at) = (ids.iter().map(ToString::to_string).collect(), Instant::now());
            let request = ec2.sdk.describe_instances().set_instance_ids(Some(names));
            for instance in ec2.fetch_instances(token, request).await? {
                let id = instance.id.clone();
                record(&self.by_id, &id, Some(Ok(instance)), at, true);
                found.lock().insert(id);
            }
            Ok(())
        };
        ec2.bisect_on_bad_id(ec2.token(DescribeInstances).await, ids, call).await;
        found.into_inner()
    }

    async fn search(&self, ec2: &Ec2, token: Token, cluster: &Cluster) {
        let (searches, at) = (self.by_name.take(SEARCHES_PER_CALL), Instant::now());
        if searches.is_empty() {
            return;
        }
        let outcome = async {
            let candidates = candidates(ec2, token, &searches, cluster).await?;
            let findings: Vec<_> = searches.iter().map(|search| search.pick(&candidates, cluster)).collect();
            let missed_again = searches.iter().zip(&findings).any(|(search, finding)| {
                finding.is_none() && is_missing(self.by_name.peek(search).answer.map(|answer| answer.value))
            });
            let witnesses = if missed_again { (self.witnesses)(WITNESSES) } else { Vec::new() };
            Ok((findings, !describe_any(ec2, "instance-id", witnesses).await?.is_empty()))
        };
        match outcome.await {
            Ok((findings, witnessed)) => searches.iter().zip(findings).for_each(|(search, finding)| {
                record(&self.by_name, search, finding, at, witnessed);
            }),
            Err(error) => self.by_name.fail(&searches, at, &error),
        }
    }
}

fn record<K: Clone + Eq + Hash, Q: Clone>(
    ledger: &LookupQueue<K, Q, Finding>,
    key: &K,
    found: Option<Match>,
    at: Instant,
    witnessed: bool,
) {
    let check = Check { at, waited: ledger.waited(key, at), witnessed };
    ledger.answer(key, at, |_, previous| Finding::after(previous, found, check));
}

/// The instances that bear one of the names and, for the Nodes which that leaves open, one of the node IPs.
async fn candidates(
    ec2: &Ec2,
    token: Token,
    searches: &[Search],
    cluster: &Cluster,
) -> Result<Vec<Arc<Instance>>, AwsError> {
    let names = filter("private-dns-name", searches.iter().flat_map(|search| search.dns_patterns(&cluster.region)));
    let mut found = ec2.describe_instances(token, &[names, filter("instance-state-name", LIVE_STATES)]).await?;
    let open = searches.iter().filter(|search| !matches!(search.pick(&found, cluster), Some(Ok(_))));
    let (ipv4, ipv6) = open.filter_map(|search| search.ip).partition(IpAddr::is_ipv4);
    found.extend(describe_any(ec2, "network-interface.addresses.private-ip-address", ipv4).await?);
    found.extend(describe_any(ec2, "network-interface.ipv6-addresses.ipv6-address", ipv6).await?);
    Ok(found)
}

async fn describe_any(ec2: &Ec2, name: &str, values: Vec<impl ToString>) -> Result<Vec<Arc<Instance>>, AwsError> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    ec2.describe_instances(ec2.token(DescribeInstances).await, &[filter(name, values)]).await
}

fn is_missing(finding: Option<Finding>) -> bool {
    matches!(finding, Some(Finding::Missing(_)))
}
