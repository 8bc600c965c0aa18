//! Which instance belongs to a Node that has no providerID.

use std::{net::IpAddr, sync::Arc};

use super::{
    ids::{ClusterId, NodeName, Region, VpcId},
    instance::Instance,
    lookup::Match,
    problem::{Problem, Reason},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Search {
    pub name: NodeName,
    /// The kubelet's `--node-ip`.
    pub ip: Option<IpAddr>,
}

/// Where the cluster's instances are. Private names and addresses repeat outside it.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: ClusterId,
    pub region: Region,
    pub vpc: Option<VpcId>,
}

fn host(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

impl Search {
    /// Values for the `private-dns-name` filter: the name as it is, under EC2's own domain, and under any other.
    pub fn dns_patterns(&self, region: &Region) -> [String; 3] {
        let domain =
            if &**region == "us-east-1" { "ec2.internal".into() } else { format!("{region}.compute.internal") };
        let host = host(&self.name);
        [self.name.to_string(), format!("{host}.{domain}"), format!("{host}.*")]
    }

    pub fn matches_name(&self, instance: &Instance) -> bool {
        instance.private_dns.as_deref().is_some_and(|dns| host(dns).eq_ignore_ascii_case(host(&self.name)))
    }

    fn matches_ip(&self, instance: &Instance) -> bool {
        self.ip.is_some_and(|ip| instance.has_private_ip(ip))
    }

    /// Picks the Node's instance from `instances`, or `None` if nothing there could be it.
    pub fn pick(&self, instances: &[Arc<Instance>], cluster: &Cluster) -> Option<Match> {
        let in_vpc = |instance: &Instance| cluster.vpc.is_none() || instance.vpc == cluster.vpc;
        let tagged = |instance: &Instance| instance.clusters.contains(&cluster.id);
        let score = |instance: &Instance| {
            let exact = instance.private_dns.as_deref() == Some(&self.name);
            (exact, self.matches_name(instance), self.matches_ip(instance))
        };
        let (mut members, outsiders): (Vec<_>, Vec<_>) = (instances.iter())
            .filter(|instance| self.matches_name(instance) || self.matches_ip(instance))
            .partition(|instance| in_vpc(instance) && tagged(instance));
        let best = members.iter().map(|instance| score(instance)).max();
        members.retain(|instance| Some(score(instance)) == best);
        members.sort_by_key(|instance| &instance.id);
        members.dedup_by_key(|instance| &instance.id);

        let outsider = |test: &dyn Fn(&Instance) -> bool| outsiders.iter().filter(|i| test(i)).map(|i| &i.id).min();
        let problem = match (members.as_slice(), outsider(&in_vpc), outsider(&tagged)) {
            ([only], ..) => return Some(Ok(Arc::clone(only))),
            ([first, second, ..], ..) => Problem::new(
                Reason::InstanceAmbiguous,
                format!(
                    "Both {} and {} match this Node. Set VPC in the cloud config, or give the kubelet --provider-id.",
                    first.id, second.id
                ),
            ),
            ([], Some(id), _) => Problem::new(
                Reason::InstanceNotTagged,
                format!("Instance {id} matches this Node but lacks the tag {}. Add the tag.", cluster.id.tag()),
            ),
            ([], None, Some(id)) => Problem::new(
                Reason::InstanceOutsideVpc,
                format!(
                    "Instance {id} matches this Node but is outside the cluster's VPC. Give the kubelet --provider-id."
                ),
            ),
            ([], None, None) => return None,
        };
        Some(Err(problem))
    }
}
