//! The checks of load balancers: who serves the Services, what IAM allows, and how full AWS's quotas are.

use super::{Checkup, Grade, finding, ok};
use crate::{
    aws::{Site, Sites},
    config::settings::Settings,
    k8s::ApiError,
    load_balancer::{
        aws::BalancerClient,
        model::{BalancerKind, service::Service},
        quotas::{self, QuotaUse},
        spec::{self, names::ClusterTag},
    },
    model::node::Node,
    text::count,
};

const NAME: &str = "load balancers";
/// The share of a quota from which on the next few Nodes or Services may not fit.
const NEARLY_FULL_PERCENT: usize = 80;

/// The checks of load balancers. A cluster without such Services needs no right in ELB, so none is tried there.
pub async fn checks(
    settings: &Settings,
    services: &Result<Vec<Service>, ApiError>,
    sites: Option<&Sites>,
    nodes: &[Node],
) -> Vec<Checkup> {
    let services = match services {
        Ok(services) => services,
        Err(error) => {
            return vec![finding(
                Grade::Warn,
                NAME,
                format!("could not be checked: {error}"),
                "Allow listing services.",
            )];
        }
    };
    let mut checks = vec![addresses(services, settings.balancers.is_some())];
    if let Some(home) = sites.map(|sites| &sites.home).filter(|_| !services.is_empty())
        && let Some(client) = &home.balancers
    {
        checks.push(rights(client, services).await);
        let targets = services.iter().flat_map(|service| quotas::targets(service, nodes));
        checks.extend(fullest("targets", targets, "Choose fewer Nodes with target-node-labels"));
        let rules = rules(home, client, nodes).await.unwrap_or_default();
        checks.extend(fullest("security group rules", rules, "Use fewer ports or source ranges"));
    }
    checks
}

/// Checks that the Services have addresses. While our controller is off, a Go CCM may well be kept to serve them.
fn addresses(services: &[Service], is_on: bool) -> Checkup {
    const SWITCH_ON: &str =
        "service-lb-controller is off: add it to --controllers, unless another CCM serves Services.";
    let such = format!("{} of type LoadBalancer with no class", count(services.len(), "Service"));
    match (services.iter().find(|service| service.ingress.is_empty()), services.first()) {
        (Some(pending), _) if is_on => {
            let remedy = format!("See aws-ccm explain -n {} service/{}", pending.namespace, pending.name);
            finding(Grade::Warn, NAME, format!("{such}, and {pending} has no address"), remedy)
        }
        (Some(pending), _) => finding(Grade::Fail, NAME, format!("{such}, and {pending} has no address"), SWITCH_ON),
        (None, Some(_)) if is_on => ok(NAME, format!("{such}, and each has an address")),
        (None, Some(first)) => finding(Grade::Warn, NAME, format!("{such}, such as {first}"), SWITCH_ON),
        (None, None) => ok(NAME, "no Service needs a cloud controller's load balancer"),
    }
}

/// Checks the rights in ELB. It has no DryRun, so only reading can be tried.
async fn rights(client: &BalancerClient, services: &[Service]) -> Checkup {
    const NAME: &str = "elasticloadbalancing";
    let has_nlb = services.iter().any(|service| spec::kind_of(service) == BalancerKind::Nlb);
    let target_groups = async { if has_nlb { client.target_groups().await } else { Ok(Vec::new()) } };
    match tokio::try_join!(client.clbs(), client.nlbs(), target_groups) {
        Ok(_) => ok(NAME, "listing is allowed; AWS offers no way to try the changes"),
        Err(error) => finding(Grade::Fail, NAME, &error, error.remedy()),
    }
}

/// The use of the quota on each group of the cluster. Another check reports a call that fails.
async fn rules(home: &Site, client: &BalancerClient, nodes: &[Node]) -> Option<Vec<QuotaUse>> {
    let cluster = home.location.cluster()?;
    let sample = home.ec2.instance(nodes.iter().filter(|node| node.ready).find_map(Node::instance_id)?).await.ok()?;
    let sample_groups = sample.iter().flat_map(|instance| instance.security_groups.to_vec()).collect::<Vec<_>>();
    let vpc = cluster.vpc.or_else(|| sample?.vpc.clone())?;
    let groups = client.security_groups(&vpc, sample_groups.iter().cloned().collect()).await.ok()?;
    let cluster = ClusterTag { id: cluster.id, is_legacy: false };
    let ours = groups.iter().filter(|(group, _)| cluster.is_in(&group.tags) || sample_groups.contains(&group.id));
    Some(ours.map(|(group, rules)| quotas::rules(group, rules)).collect())
}

fn fullest(name: &str, uses: impl IntoIterator<Item = QuotaUse>, remedy: &str) -> Option<Checkup> {
    let fullest = uses.into_iter().max_by_key(QuotaUse::percent)?;
    let detail = format!("{} has {}, and AWS's default quota is {}", fullest.user, fullest.used, fullest.quota);
    Some(if fullest.percent() < NEARLY_FULL_PERCENT {
        ok(name, detail)
    } else {
        finding(Grade::Warn, name, detail, format!("{remedy}, unless the account's quota has been raised."))
    })
}
