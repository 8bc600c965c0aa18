//! Which instance belongs to a Node that has no providerID.

use std::sync::Arc;

use crate::model::{
    instance::Instance,
    lookup::Match,
    problem::{Problem, Reason},
    search::{Cluster, MatchQuality, Search},
};

/// Picks the Node's instance from `instances`, or `None` if nothing there could be it.
pub fn pick(search: &Search, instances: &[Arc<Instance>], cluster: &Cluster) -> Option<Match> {
    let mut candidates: Vec<&Arc<Instance>> =
        instances.iter().filter(|instance| search.matches_name(instance) || search.matches_ip(instance)).collect();
    // The calls by name and by address can each have found it.
    candidates.sort_by_key(|instance| &instance.id);
    candidates.dedup_by_key(|instance| &instance.id);

    let mut members = candidates.clone();
    members.retain(|instance| is_in_vpc(instance, cluster) && is_tagged(instance, cluster));
    let Some(quality) = members.iter().map(|instance| search.quality_of(instance)).max() else {
        let problem = near_miss(&candidates, cluster)?;
        return Some(Match { instance: Err(problem), quality: MatchQuality::default() });
    };
    members.retain(|instance| search.quality_of(instance) == quality);
    let instance = match members[..] {
        [first, second, ..] => {
            let message = format!(
                "Both {} and {} match this Node. Set VPC in the cloud config, or give the kubelet --provider-id.",
                first.id, second.id
            );
            Err(Problem::new(Reason::InstanceAmbiguous, message))
        }
        _ => Ok(members.pop()?.clone()),
    };
    Some(Match { instance, quality })
}

/// An instance that lacks only one sign of being the cluster's. One that lacks both is a stranger with the same name.
fn near_miss(candidates: &[&Arc<Instance>], cluster: &Cluster) -> Option<Problem> {
    if let Some(untagged) = candidates.iter().find(|instance| is_in_vpc(instance, cluster)) {
        let message =
            format!("Instance {} matches this Node but lacks the tag {}. Add the tag.", untagged.id, cluster.id.tag());
        return Some(Problem::new(Reason::InstanceNotTagged, message));
    }
    let outside = candidates.iter().find(|instance| is_tagged(instance, cluster))?;
    let message = format!(
        "Instance {} matches this Node but is outside the cluster's VPC. Give the kubelet --provider-id.",
        outside.id
    );
    Some(Problem::new(Reason::InstanceOutsideVpc, message))
}

fn is_in_vpc(instance: &Instance, cluster: &Cluster) -> bool {
    cluster.vpc.is_none() || instance.vpc == cluster.vpc
}

fn is_tagged(instance: &Instance, cluster: &Cluster) -> bool {
    instance.clusters.contains(&cluster.id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    /// The Node is `web.example`, with the IP of instance 9. Each instance is its number, name, VPC and cluster.
    fn outcome(instances: &[(usize, &str, &str, &str)]) -> String {
        let search = Search { name: "web.example".into(), ip: "10.0.0.9".parse().ok() };
        let cluster = Cluster { id: "ours".into(), region: "us-west-2".into(), vpc: Some("home".into()) };
        let instance = |&(number, name, vpc, cluster): &(usize, &str, &str, &str)| {
            Arc::new(Instance {
                id: number.to_string().as_str().into(),
                private_dns: Some(name.into()),
                vpc: Some(vpc.into()),
                clusters: vec![cluster.into()].into(),
                ..testing::instance(number)
            })
        };
        match pick(&search, &instances.iter().map(instance).collect::<Vec<_>>(), &cluster).map(|found| found.instance) {
            Some(Ok(instance)) => instance.id.to_string(),
            Some(Err(problem)) => problem.reason.to_string(),
            None => "nothing".into(),
        }
    }

    #[test]
    fn the_whole_name_beats_the_host_name_and_the_ip_breaks_a_tie() {
        assert_eq!(outcome(&[(9, "web.other", "home", "ours"), (1, "web.example", "home", "ours")]), "1");
        assert_eq!(outcome(&[(9, "db", "home", "ours"), (1, "WEB.other", "home", "ours")]), "1");
        assert_eq!(outcome(&[(9, "web.a", "home", "ours"), (1, "web.b", "home", "ours")]), "9");
        assert_eq!(outcome(&[(9, "db", "home", "ours"), (9, "db", "home", "ours")]), "9");
    }

    #[test]
    fn a_tie_that_remains_is_refused() {
        assert_eq!(outcome(&[(1, "web.a", "home", "ours"), (2, "web.b", "home", "ours")]), "InstanceAmbiguous");
    }

    #[test]
    fn only_the_clusters_instances_are_picked() {
        assert_eq!(outcome(&[(1, "web.example", "home", "theirs"), (9, "db", "home", "ours")]), "9");
        assert_eq!(outcome(&[(1, "web.example", "home", "theirs")]), "InstanceNotTagged");
        assert_eq!(outcome(&[(1, "web.example", "away", "ours")]), "InstanceOutsideVPC");
        assert_eq!(outcome(&[(1, "web.example", "away", "theirs"), (2, "db", "home", "ours")]), "nothing");
    }
}
