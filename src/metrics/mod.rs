//! Every metric. Those without the `aws_ccm_` prefix have the Go CCM's names, for existing dashboards.

mod aws;
mod nodes;
#[cfg(all(feature = "controller", target_os = "linux"))]
mod process;

use std::sync::{Arc, LazyLock, atomic::AtomicU64};

pub use aws::SiteMetrics;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use strum::IntoEnumIterator;

use crate::{
    clock,
    model::{allowlist::Allowlist, controller::Controller, node::Node},
};

/// The process's metrics.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

/// A metric with one label, whose values come from a closed set.
type By<M> = Family<[(&'static str, &'static str); 1], M>;
/// A metric whose label values are known only at run time, but are few.
type Labelled<M> = Family<Vec<(&'static str, String)>, M>;
type FloatGauge = Gauge<f64, AtomicU64>;

fn latencies() -> Histogram {
    Histogram::new([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0])
}

fn delays() -> Histogram {
    Histogram::new(exponential_buckets(1.0, 4.0, 6))
}

fn doubling_seconds() -> Histogram {
    Histogram::new(exponential_buckets(1.0, 2.0, 15))
}

fn registry() -> Registry {
    #[allow(unused_mut)]
    let mut registry = Registry::default();
    #[cfg(all(feature = "controller", target_os = "linux"))]
    registry.register_collector(Box::new(process::ProcessMetrics));
    registry
}

macro_rules! metrics {
    ($($field:ident: $kind:ty = $make:expr, $name:literal, $help:literal;)*) => {
        /// Every metric, and the registry that they are in.
        pub struct Metrics {
            registry: Registry,
            $(#[doc = $help] pub $field: $kind,)*
        }

        impl Default for Metrics {
            fn default() -> Self {
                let mut registry = registry();
                $(
                    let $field: $kind = $make;
                    registry.register($name, $help, $field.clone());
                )*
                Self { registry, $($field),* }.with_zeros()
            }
        }
    };
}

metrics! {
    managed_nodes: Gauge = Gauge::default(),
        "aws_ccm_managed_nodes", "Nodes that the controllers work on";
    nodes: Labelled<Gauge> = Family::default(), "aws_ccm_nodes", "Managed Nodes by instance type and zone";
    wait: Histogram = Histogram::new([0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0]),
        "aws_ccm_node_wait_seconds", "Time that a Node waited to be initialized";
    dry_run: Gauge = Gauge::default(), "aws_ccm_dry_run", "1 if this process changes nothing";
    standing_down: Gauge = Gauge::default(),
        "aws_ccm_controllers_standing_down", "Controllers that leave their work to the leader on the main Lease";
    ignored_nodes: By<Gauge> = Family::default(),
        "aws_ccm_ignored_nodes", "Nodes that the controllers leave alone";
    ignored_uninitialized_nodes: By<Gauge> = Family::default(),
        "aws_ccm_ignored_uninitialized_nodes", "Ignored Nodes that have the uninitialized taint";
    blocked_nodes: By<Gauge> = Family::default(),
        "aws_ccm_blocked_nodes", "Uninitialized Nodes that report a reason";
    uninitialized_nodes: Gauge = Gauge::default(),
        "aws_ccm_uninitialized_nodes", "Nodes that still have the uninitialized taint";
    oldest_wait: Gauge = Gauge::default(),
        "aws_ccm_oldest_wait_seconds", "Age of the oldest uninitialized Node";
    nodes_without_layers: Gauge = Gauge::default(),
        "aws_ccm_nodes_without_layers", "Allowlisted Nodes in service without layers, or waiting for new ones";
    label_repairs: Counter = Counter::default(),
        "aws_ccm_label_repairs", "Writes that corrected topology labels of a Node in service";
    deletions: Counter = Counter::default(),
        "aws_ccm_node_deletions", "Nodes deleted";
    withheld_deletions: Gauge = Gauge::default(),
        "aws_ccm_withheld_deletions", "Nodes that are kept although their instance is missing";
    impaired_nodes: By<Gauge> = Family::default(), "aws_ccm_impaired_nodes", "Nodes that fail one of EC2's checks";
    node_faults: Labelled<Gauge> = Family::default(), "aws_ccm_node_impaired",
        "1 for each of EC2's checks that a Node fails";
    node_dates: Labelled<Gauge> = Family::default(), "aws_ccm_node_available_until_timestamp_seconds",
        "When EC2 may take a Node away";
    unjoined_instances: Labelled<Gauge> = Family::default(), "aws_ccm_capacity_block_unjoined_instances",
        "Instances that a running Capacity Block was bought for, and that are no Nodes";
    failing_features: By<Gauge> = Family::default(), "aws_ccm_failing_features",
        "1 if the latest attempt of a feature that nothing else depends on has failed";
    maintenance_nodes: Gauge = Gauge::default(), "aws_ccm_maintenance_planned_nodes",
        "Nodes for which EC2 has scheduled an event";
    next_maintenance: Gauge = Gauge::default(), "aws_ccm_next_maintenance_timestamp_seconds",
        "When the first of those events starts";
    block_ends: Labelled<Gauge> = Family::default(), "aws_ccm_capacity_block_end_timestamp_seconds",
        "When EC2 begins to terminate the Nodes of a Capacity Block";
    withheld_taints: Gauge = Gauge::default(), "aws_ccm_withheld_health_taints",
        "Nodes that are not tainted because of --health-taint-limit";
    failed_health_polls: Labelled<Gauge> = Family::default(), "aws_ccm_failed_health_polls",
        "Polls of one health listing that have failed in a row";
    denied_actions: Labelled<Gauge> = Family::default(), "aws_ccm_denied_actions",
        "1 if IAM has denied the latest call of an action";
    batch_size: Labelled<Histogram> =
        Family::new_with_constructor(|| Histogram::new([1.0, 5.0, 20.0, 50.0, 99.0, 200.0])),
        "aws_ccm_batch_size", "Instances asked about in one EC2 call";
    cache_hits: By<Counter> = Family::default(),
        "aws_ccm_cache_hits", "Topology look-ups answered by a negative cache";
    last_sync: By<Gauge> = Family::default(),
        "aws_ccm_last_successful_sync_timestamp_seconds", "When a source last answered";
    events_dropped: Counter = Counter::default(),
        "aws_ccm_events_dropped", "Events that could not be recorded";
    aws_duration: Labelled<Histogram> = Family::new_with_constructor(latencies),
        "cloudprovider_aws_api_request_duration_seconds", "Latency of successful EC2 calls";
    aws_errors: Labelled<Gauge> = Family::default(),
        "cloudprovider_aws_api_request_errors", "Failed EC2 calls; typed as a gauge to keep _total off its name";
    aws_throttled: Labelled<Counter> = Family::default(),
        "cloudprovider_aws_api_throttled_requests", "Throttled EC2 calls";
    aws_status: Labelled<Counter> = Family::default(),
        "cloudprovider_aws_api_response_status", "EC2 responses with an error status";
    taint_removal_delay: Histogram = delays(),
        "node_controller_cloud_provider_taint_removal_delay_seconds", "Time from the creation of a Node to its untaint";
    initial_sync_delay: Histogram = delays(),
        "node_controller_initial_node_sync_delay_seconds", "Time from the creation of a Node to its initialization";
    tagging_delay: Histogram = delays(),
        "tagging_controller_inital_node_tagging_delay_seconds", "Time from the creation of a Node to its first tagging";
    tagging_errors: By<Counter> = Family::default(),
        "cloudprovider_aws_tagging_controller_work_item_errors", "Instances that a tagging call failed for";
    route_syncs: Counter = Counter::default(),
        "route_controller_route_sync", "Passes over the route tables";
    cidr_allocations: Labelled<Counter> = Family::default(),
        "node_ipam_controller_cidrset_cidrs_allocations", "Pod CIDRs taken";
    cidr_releases: Labelled<Counter> = Family::default(),
        "node_ipam_controller_cidrset_cidrs_releases", "Pod CIDRs freed";
    cidr_usage: Labelled<FloatGauge> = Family::default(),
        "node_ipam_controller_cidrset_usage_cidrs", "Share of pod CIDRs in use";
    cidr_tries: Labelled<Histogram> = Family::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 5.0, 5))),
        "node_ipam_controller_cidrset_allocation_tries_per_request", "Taken blocks passed over for one allocation";
    load_balancers: By<Gauge> = Family::default(),
        "aws_ccm_load_balancers", "Services with a load balancer of ours, by how their latest sync went";
    balancer_updates: Counter = Counter::default(),
        "service_controller_loadbalancer_sync", "Updates of one load balancer after Nodes changed";
    balancer_update_errors: Counter = Counter::default(),
        "service_controller_nodesync_error", "Such updates that failed";
    balancer_update_duration: Histogram = doubling_seconds(),
        "service_controller_update_loadbalancer_host_latency_seconds", "Time that such an update took";
    balancer_update_delay: Histogram = doubling_seconds(),
        "service_controller_nodesync_latency_seconds", "Time from the change of Nodes to the end of such an update";
    leading: Labelled<Gauge> = Family::default(),
        "leader_election_master_status", "1 while this replica holds the Lease";
    running: Labelled<Gauge> = Family::default(),
        "running_managed_controllers", "1 while a controller runs";
    queue_depth: By<Gauge> = Family::default(),
        "workqueue_depth", "Nodes waiting for a write";
    queue_adds: By<Counter> = Family::default(),
        "workqueue_adds", "Nodes queued for a write";
    queue_retries: By<Counter> = Family::default(),
        "workqueue_retries", "Writes that failed and were planned again";
    queue_duration: By<Histogram> = Family::new_with_constructor(latencies),
        "workqueue_queue_duration_seconds", "Time that a Node waited for a writer";
    work_duration: By<Histogram> = Family::new_with_constructor(latencies),
        "workqueue_work_duration_seconds", "Time that the writes for a Node took";
    unfinished_work: By<FloatGauge> = Family::default(),
        "workqueue_unfinished_work_seconds", "Time that the writes in progress have taken so far, summed";
    longest_work: By<FloatGauge> = Family::default(),
        "workqueue_longest_running_processor_seconds", "Time that the oldest write in progress has taken so far";
    kube_requests: Labelled<Counter> = Family::default(),
        "rest_client_requests", "Requests to the API server";
    kube_duration: Labelled<Histogram> = Family::new_with_constructor(latencies),
        "rest_client_request_duration_seconds", "Latency of requests to the API server";
    build_info: By<Gauge> = Family::default(),
        "kubernetes_build_info", "The version of this program";
}

/// What `aws_ccm_last_successful_sync_timestamp_seconds` is kept for.
#[derive(Clone, Copy, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum SyncSource {
    Nodes,
    Instances,
    Topology,
    Routes,
    Services,
    Pods,
}

/// A kind of remembered "no" that spares a topology call.
#[derive(Clone, Copy, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NegativeCache {
    UnsupportedType,
    UnsupportedRegion,
    Denied,
}

impl Metrics {
    /// Creates the series at zero. An alert on a series that appears only with the first failure misses that failure.
    fn with_zeros(self) -> Self {
        // Services and pods are followed only if their controller is on.
        for source in SyncSource::iter().filter(|source| !matches!(source, SyncSource::Services | SyncSource::Pods)) {
            self.last_sync.get_or_create_owned(&[("source", source.into())]);
        }
        for cache in NegativeCache::iter() {
            self.cache_hits.get_or_create_owned(&[("cache", cache.into())]);
        }
        self.tagging_errors.get_or_create_owned(&[("error_type", "total_errors")]);
        self.build_info.get_or_create(&[("git_version", concat!("v", env!("CARGO_PKG_VERSION")))]).set(1);
        self
    }

    pub fn show_running(&self, controller: Controller, is_running: bool) {
        let labels = vec![("manager", "cloud-controller-manager".into()), ("name", controller.alias().into())];
        self.running.get_or_create(&labels).set(is_running.into());
    }

    pub fn synced(&self, source: SyncSource) {
        self.last_sync.get_or_create(&[("source", source.into())]).set(clock::wall().as_second());
    }

    /// Renders all metrics. Those about Nodes are counted here, so they cannot drift, and are right on a standby too.
    pub fn render(&self, nodes: &[Arc<Node>], allowlist: &Allowlist) -> Result<String, std::fmt::Error> {
        self.count_nodes(nodes, allowlist);
        let mut page = String::new();
        text::encode(&mut page, &self.registry)?;
        Ok(page)
    }
}
