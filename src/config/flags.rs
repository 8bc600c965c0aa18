//! The flags of the controller manager, each group beside its help text.

use std::{
    net::IpAddr,
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use clap::Args;

use super::{
    go_values as go,
    go_values::{FlagPairs, List},
};
use crate::{
    model::{allowlist::Allowlist, selector::Selector},
    plan::node::{addresses::Extent, gate::Gate, health::taints::Limit},
};

/// A text flag, which Go programs treat as unset when it is empty.
pub fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|text| !text.is_empty())
}

/// All flags of the controller.
#[derive(Args, Clone, Debug)]
pub struct Flags {
    /// The controllers to run: * for the default ones, NAME for one more, -NAME for one less [default: *]
    ///
    /// On by default: cloud-node-controller, cloud-node-lifecycle-controller, node-topology-controller,
    /// node-health-controller, service-lb-controller, and with a --cluster-cidr, node-route-controller. Off by default:
    /// node-ipam-controller, pod-info-controller, tagging.
    #[arg(long, value_name = "LIST", value_parser = go::list)]
    pub controllers: Vec<List>,
    /// The cloud config file
    #[arg(long, value_name = "FILE")]
    pub cloud_config: Option<String>,
    /// Only aws
    #[arg(long, value_name = "NAME", default_value = "aws", value_parser = ["aws"], hide_possible_values = true)]
    pub cloud_provider: String,
    /// Manage only the Nodes that match this label selector
    #[arg(long, value_name = "SELECTOR")]
    pub node_selector: Option<Selector>,
    /// Log every change instead of making it, and take no Lease
    #[arg(long)]
    pub dry_run: bool,
    /// With --dry-run: plan everything, print the changes and exit
    #[arg(long)]
    pub once: bool,
    /// Log level: 3 adds detail, 5 adds the libraries' logs
    #[arg(short, long, value_name = "N", default_value = "0", value_parser = go::integer)]
    pub v: i64,
    /// Log format
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: LogFormat,
    #[command(flatten, next_help_heading = "Topology")]
    pub topology: TopologyFlags,
    #[command(flatten, next_help_heading = "Nodes")]
    pub nodes: NodeFlags,
    #[command(flatten, next_help_heading = "Node health")]
    pub health: HealthFlags,
    #[command(flatten, next_help_heading = "Pod CIDRs and routes")]
    pub network: NetworkFlags,
    #[command(flatten, next_help_heading = "Load balancers")]
    pub balancers: BalancerFlags,
    #[command(flatten, next_help_heading = "Tagging")]
    pub tagging: TaggingFlags,
    #[command(flatten, next_help_heading = "API server")]
    pub kube: KubeFlags,
    #[command(flatten, next_help_heading = "Leader election")]
    pub election: ElectionFlags,
    #[command(flatten, next_help_heading = "Probes and metrics")]
    pub serving: ServingFlags,
}

/// The values of `--logging-format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The flags of the gate and the topology labels.
#[derive(Args, Clone, Debug)]
pub struct TopologyFlags {
    /// The allowlist: instance types whose Nodes wait for their topology [default: hpc, trn, p, inf, g6e, g7e]
    #[arg(long, value_name = "LIST|REGEX")]
    pub topology_instance_types: Option<Allowlist>,
    /// How long an allowlisted Node keeps its taint
    #[arg(long, value_name = "MODE", default_value = "definitive")]
    pub topology_gate: Gate,
    /// Release a waiting Node once it is this old; 0 for never
    #[arg(long, default_value = "0", value_parser = go::duration)]
    pub topology_wait_timeout: Duration,
    /// How often the layers of a Node in service are checked
    #[arg(long, default_value = "15m", value_parser = go::period)]
    pub topology_sync_period: Duration,
    /// How long to remember that a type or the region has no topology
    #[arg(long, default_value = "24h", value_parser = go::period)]
    pub topology_cache_ttl: Duration,
    /// How long to make no call after IAM has denied one
    #[arg(long, default_value = "5m", value_parser = go::period)]
    pub topology_denied_ttl: Duration,
    /// The account's DescribeInstanceTopology quota, in calls a second
    #[arg(long, value_name = "RATE", default_value = "1", value_parser = go::rate)]
    pub topology_api_qps: f64,
    /// The size of that quota's bucket
    #[arg(long, value_name = "N", default_value = "1", value_parser = go::natural::<NonZeroU32>)]
    pub topology_api_burst: NonZeroU32,
    /// More labels to set: placement-group, partition. capacity-block is set unless you give -capacity-block
    #[arg(long, value_name = "LIST", value_parser = go::list)]
    pub topology_extra_labels: Vec<List>,
    /// Keep each Node's path in Slinky's annotation, for the Slurm topology of this name
    #[arg(long, value_name = "NAME")]
    pub slinky_topology: Option<String>,
}

/// The flags for initializing and deleting Nodes.
#[derive(Args, Clone, Debug)]
pub struct NodeFlags {
    /// Which private addresses a Node lists
    #[arg(long, value_name = "WHICH", default_value = "all")]
    pub node_addresses: Extent,
    /// Copy instance tags to these label keys; a key may end in *
    #[arg(long, value_name = "KEY,...", value_parser = go::list)]
    pub tag_labels: Vec<List>,
    /// How often addresses, standard labels and labels from tags are checked
    #[arg(long, default_value = "5m", value_parser = go::period)]
    pub node_status_update_frequency: Duration,
    /// How often the instances of Nodes that are not Ready are checked
    #[arg(long, default_value = "5s", value_parser = go::period)]
    pub node_monitor_period: Duration,
    /// How long EC2 must not know an instance before its Node is deleted
    #[arg(long, default_value = "5m", value_parser = go::duration)]
    pub node_missing_grace_period: Duration,
    /// Also taint a stopped instance's Node as out of service, so that its volumes detach
    #[arg(long)]
    pub out_of_service_taint: bool,
    /// How many Nodes each controller writes to at once
    #[arg(long, value_name = "N", default_value = "16", value_parser = go::natural::<NonZeroUsize>)]
    pub concurrent_node_syncs: NonZeroUsize,
    /// How many Nodes in service are refreshed at once; 0 for --concurrent-node-syncs
    #[arg(long, value_name = "N", default_value = "0", value_parser = go::integer)]
    pub concurrent_node_status_updates: i64,
}

/// The flags of `node-health-controller`.
#[derive(Args, Clone, Debug)]
pub struct HealthFlags {
    /// How often node-health-controller asks EC2 for faults and dates
    #[arg(long, default_value = "1m", value_parser = go::period)]
    pub health_poll_period: Duration,
    /// The NoSchedule taints that it sets: impaired, maintenance. An empty value sets none [default: impaired]
    #[arg(long, value_name = "LIST", value_parser = go::list)]
    pub health_taints: Vec<List>,
    /// How many Nodes may have those taints at once, as a number or a share; at least one
    #[arg(long, value_name = "N|PERCENT", default_value = "10%")]
    pub health_taint_limit: Limit,
    /// How long before its date a Node gets the maintenance taint
    #[arg(long, default_value = "1h", value_parser = go::duration)]
    pub maintenance_lead_time: Duration,
}

/// The flags for routes and pod CIDRs.
#[derive(Args, Clone, Debug)]
pub struct NetworkFlags {
    /// The range of pod addresses, or an IPv4 and an IPv6 range
    #[arg(long, value_name = "CIDRS")]
    pub cluster_cidr: Option<String>,
    /// Keep a VPC route for each pod CIDR
    #[arg(long, default_value = "true")]
    pub configure_cloud_routes: bool,
    /// How often the route tables are checked
    #[arg(long, default_value = "10s", value_parser = go::period)]
    pub route_reconciliation_period: Duration,
    /// Let node-ipam-controller allocate pod CIDRs; it must be named in --controllers too
    #[arg(long)]
    pub allocate_node_cidrs: bool,
    /// The prefix length of a pod CIDR, with one cluster CIDR
    #[arg(long, value_name = "BITS", value_parser = go::natural::<u8>)]
    pub node_cidr_mask_size: Option<u8>,
    /// The prefix length of an IPv4 pod CIDR [default: 24]
    #[arg(long, value_name = "BITS", value_parser = go::natural::<u8>)]
    pub node_cidr_mask_size_ipv4: Option<u8>,
    /// The prefix length of an IPv6 pod CIDR [default: 64]
    #[arg(long, value_name = "BITS", value_parser = go::natural::<u8>)]
    pub node_cidr_mask_size_ipv6: Option<u8>,
    /// The ranges of Service addresses, which no Node is given
    #[arg(long, value_name = "CIDRS")]
    pub service_cluster_ip_range: Option<String>,
}

/// The flags of `service-lb-controller`.
#[derive(Args, Clone, Debug)]
pub struct BalancerFlags {
    /// How many Services service-lb-controller works on at once
    #[arg(long, value_name = "N", default_value = "16", value_parser = go::integer)]
    pub concurrent_service_syncs: i64,
    /// How long to allow for AWS's listings to show a change to a load balancer or a security group
    #[arg(long, default_value = "10s", value_parser = go::period)]
    pub load_balancer_listing_lag: Duration,
    /// Part of the names of managed security groups, and of nothing else
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    pub cluster_name: String,
}

/// The flags of the controller `tagging`.
#[derive(Args, Clone, Debug)]
pub struct TaggingFlags {
    /// The tags for every Node's instance
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = go::pairs)]
    pub tags: Vec<FlagPairs>,
    /// What to tag: only instance
    #[arg(long, value_name = "KIND", default_value = "instance")]
    pub resources: Vec<String>,
    /// Tag many instances in one call
    #[arg(long, default_value = "true")]
    pub tagging_controller_enable_batching: bool,
    /// Tagging calls a second, if the burst is set too; 0 for EC2's quota
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = go::rate)]
    pub tagging_controller_rate_limit: f64,
    /// The burst of that limit
    #[arg(long, value_name = "N", default_value = "0", value_parser = go::natural::<u32>)]
    pub tagging_controller_burst_limit: u32,
    /// How many Nodes are marked as tagged at once
    #[arg(long, value_name = "N", default_value = "4", value_parser = go::natural::<NonZeroUsize>)]
    pub tagging_controller_concurrent_node_syncs: NonZeroUsize,
}

/// The flags for reaching the API server.
#[derive(Args, Clone, Debug)]
pub struct KubeFlags {
    /// The kubeconfig file [default: the pod's ServiceAccount; in a dry run, as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<String>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub master: Option<String>,
    /// Requests a second for each controller [default: no limit]
    #[arg(long, value_name = "RATE", value_parser = go::rate)]
    pub kube_api_qps: Option<f64>,
    /// The burst of that limit
    #[arg(long, value_name = "N", default_value = "30", value_parser = go::natural::<u32>)]
    pub kube_api_burst: u32,
    /// Write as a ServiceAccount of each controller's own
    #[arg(long)]
    pub use_service_account_credentials: bool,
}

/// The flags for the Lease.
#[derive(Args, Clone, Debug)]
pub struct ElectionFlags {
    /// Work only while holding a Lease
    #[arg(long, default_value = "true")]
    pub leader_elect: bool,
    /// How long a standby waits after the last renewal that it saw
    #[arg(long, default_value = "15s", value_parser = go::duration)]
    pub leader_elect_lease_duration: Duration,
    /// How long the leader tries to renew before it gives up
    #[arg(long, default_value = "10s", value_parser = go::duration)]
    pub leader_elect_renew_deadline: Duration,
    /// The time between renewals, and between a standby's attempts
    #[arg(long, default_value = "2s", value_parser = go::duration)]
    pub leader_elect_retry_period: Duration,
    /// The Lease [default: cloud-controller-manager; beside another CCM, aws-ccm-topology or aws-ccm-health]
    #[arg(long, value_name = "NAME")]
    pub leader_elect_resource_name: Option<String>,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    pub leader_elect_resource_namespace: String,
    /// Only leases
    #[arg(long, value_name = "KIND", default_value = "leases")]
    pub leader_elect_resource_lock: String,
}

/// The flags of our own HTTPS server.
#[derive(Args, Clone, Debug)]
pub struct ServingFlags {
    /// The address to serve HTTPS on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind_address: IpAddr,
    /// The port; 0 for no server
    #[arg(long, value_name = "PORT", default_value = "10258", value_parser = go::natural::<u16>)]
    pub secure_port: u16,
    /// The serving certificate [default: self-signed]
    #[arg(long, value_name = "FILE")]
    pub tls_cert_file: Option<String>,
    /// The private key of --tls-cert-file
    #[arg(long, value_name = "FILE")]
    pub tls_private_key_file: Option<String>,
    /// Where to keep the self-signed certificate [default: in memory]
    #[arg(long, value_name = "DIR")]
    pub cert_dir: Option<String>,
    /// VersionTLS12 or VersionTLS13; older versions mean 1.2
    #[arg(long, value_name = "VERSION", hide_possible_values = true,
        value_parser = ["", "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])]
    pub tls_min_version: Option<String>,
    /// The cipher suites allowed for TLS 1.2
    #[arg(long, value_name = "LIST", value_parser = go::list)]
    pub tls_cipher_suites: Vec<List>,
    /// The CA of client certificates [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    pub client_ca_file: Option<String>,
    /// The kubeconfig for reviewing tokens [default: the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub authentication_kubeconfig: Option<String>,
    /// Do not read the cluster's client CA
    #[arg(long)]
    pub authentication_skip_lookup: bool,
    /// Start even if the cluster's client CA cannot be read
    #[arg(long)]
    pub authentication_tolerate_lookup_failure: bool,
    /// How long the review of a token is reused
    #[arg(long, default_value = "10s", value_parser = go::duration)]
    pub authentication_token_webhook_cache_ttl: Duration,
    /// The kubeconfig for reviewing access [default: the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub authorization_kubeconfig: Option<String>,
    /// Paths open to anyone; a trailing * matches a prefix
    #[arg(long, value_name = "LIST", default_value = "/healthz,/readyz,/livez", value_parser = go::list)]
    pub authorization_always_allow_paths: Vec<List>,
    /// How long a grant is reused
    #[arg(long, default_value = "10s", value_parser = go::duration)]
    pub authorization_webhook_cache_authorized_ttl: Duration,
    /// How long a denial is reused
    #[arg(long, default_value = "10s", value_parser = go::duration)]
    pub authorization_webhook_cache_unauthorized_ttl: Duration,
}
