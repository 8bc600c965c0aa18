//! Where we are: the region, the cluster and the credentials. The metadata service is asked only for what is not
//! configured, because from a pod it often cannot be reached.

use std::{env, sync::Arc};

use anyhow::{Context, anyhow, bail, ensure};
use aws_config::imds;
use aws_sdk_ec2::types::InstanceType;

use super::{
    Site, Sites,
    caller::Caller,
    ec2::Ec2,
    errors::causes,
    quotas,
    sdk::{self, Access, Sdk},
};
use crate::{
    config::{
        cloud::CloudConfig,
        keys::{self, Role, Sourced},
        settings::Settings,
        sites,
    },
    model::{
        action::Api,
        allowlist::Allowlist,
        aws_error::ErrorKind,
        ids::{ClusterId, InstanceId, Region, SiteName, SubnetId, VpcId},
        instance::Instance,
        search::Cluster,
    },
    runtime::authority::Authority,
    timing,
};

const OWN_INSTANCE_ATTEMPTS: usize = 5;
const NO_CLUSTER_ID: &str = "no cluster ID; set KubernetesClusterID in the cloud config";

/// Where a site is, and how we know.
pub struct Location {
    pub name: SiteName,
    pub role: Option<Sourced<Role>>,
    /// Whether it is a `[Site]` with a role of its own.
    pub names_its_account: bool,
    pub region: Sourced<Region>,
    pub cluster_id: Option<Sourced<ClusterId>>,
    pub vpc: Option<Sourced<VpcId>>,
    /// Whether the cluster ID comes from the older kind of tag.
    pub uses_legacy_tag: bool,
    /// The subnet of the instance that we run on, if we had to look at that instance.
    pub own_subnet: Option<SubnetId>,
    endpoint: Option<String>,
}

impl Location {
    pub fn is_home(&self) -> bool {
        &*self.name == sites::HOME
    }

    pub fn cluster(&self) -> Option<Cluster> {
        Some(Cluster {
            id: self.cluster_id.clone()?.value,
            region: self.region.value.clone(),
            vpc: self.vpc.clone().map(|vpc| vpc.value),
        })
    }

    /// Takes the cluster ID, and the VPC unless that is configured, from the instance that we run on.
    fn take_cluster_from(&mut self, own: &Instance) -> anyhow::Result<()> {
        let source = format!("this machine's instance {}", own.id);
        self.cluster_id = match &own.clusters[..] {
            [id] => Some(Sourced::new(id.clone(), &source)),
            [] => bail!("{NO_CLUSTER_ID}, or tag {source} with {}NAME", ClusterId::TAG_PREFIX),
            [first, second, ..] => bail!("{NO_CLUSTER_ID}: {source} is tagged for both {first:?} and {second:?}"),
        };
        self.uses_legacy_tag = own.has_legacy_cluster_tag;
        self.own_subnet = own.subnet.clone();
        if self.vpc.is_none() {
            self.vpc = own.vpc.clone().map(|vpc| Sourced::new(vpc, source));
        }
        Ok(())
    }

    /// The effective settings, by name.
    pub fn summary(&self, settings: &Settings) -> Vec<(&'static str, Sourced<String>)> {
        let mut rows = vec![("region", self.region.as_text())];
        if let Some(cluster_id) = &self.cluster_id {
            rows.push(("cluster ID", cluster_id.as_text()));
        }
        if let Some(vpc) = &self.vpc {
            rows.push(("VPC", vpc.as_text()));
        }
        if let Some(role) = &self.role {
            rows.push(("role", Sourced::new(role.value.arn.clone(), &role.source)));
        }
        if let Some(url) = &self.endpoint {
            rows.push(("EC2 endpoint", Sourced::new(url.clone(), "a ServiceOverride in the cloud config")));
        }
        if !self.is_home() {
            return rows;
        }
        let families: Vec<_> = settings.nodes.addresses.families.iter().map(ToString::to_string).collect();
        let families_source =
            if settings.cloud.families.is_empty() { "the default" } else { "NodeIPFamilies in the cloud config" };
        rows.push(("IP families", Sourced::new(families.join(","), families_source)));
        let allowlist = settings.topology.policy.allowlist.pattern();
        rows.push(("allowlist", Sourced::new(allowlist.into(), &settings.topology.allowlist_source)));
        rows
    }
}

/// Finds the region and the cluster, and connects to each site. It calls only the home site, so that another site which
/// is down cannot keep us from starting.
pub async fn discover(settings: &Settings, access: &Access, authority: Arc<Authority>) -> anyhow::Result<Sites> {
    let cloud = &settings.cloud;
    let region = region(cloud, access).await?;
    cloud.check_sites(Some(&region.value)).context("the cloud config")?;
    let connect = async |location: &mut Location| {
        let role = location.role.as_ref().map(|role| &role.value);
        let sdk = Sdk::load(settings, &region.value, &location.region.value, role, access).await;
        location.endpoint = sdk.override_for(Api::Ec2.id()).map(|endpoint_override| endpoint_override.url.clone());
        let name = (!cloud.sites.is_empty()).then(|| location.name.clone());
        let caller = Caller::new(name, |action| quotas::quota(action, settings), authority.clone());
        (Ec2::new(&sdk, Arc::new(caller)), sdk)
    };

    let mut home = Location {
        name: sites::HOME.into(),
        role: cloud.role.clone(),
        names_its_account: false,
        region: region.clone(),
        cluster_id: cloud.cluster_id.clone(),
        vpc: cloud.vpc.clone(),
        uses_legacy_tag: cloud.uses_legacy_tag,
        own_subnet: None,
        endpoint: None,
    };
    let (home_ec2, home_sdk) = connect(&mut home).await;
    if home.cluster_id.is_none() && settings.needs_cluster_id() {
        let own = own_instance(cloud, access, &home_ec2).await.context(NO_CLUSTER_ID)?;
        home.take_cluster_from(&own)?;
    }

    let answered = Arc::default();
    let mut others = Vec::new();
    for config in &cloud.sites {
        let mut location = Location {
            name: config.name.clone(),
            role: config.role.clone().or(home.role.clone()),
            names_its_account: config.role.is_some(),
            region: config.region.clone().unwrap_or(home.region.clone()),
            cluster_id: home.cluster_id.clone(),
            vpc: config.vpc.clone(),
            uses_legacy_tag: home.uses_legacy_tag,
            own_subnet: None,
            endpoint: None,
        };
        let (ec2, sdk) = connect(&mut location).await;
        others.push(Site::new(location, ec2, &sdk, settings, &answered));
    }
    Ok(Sites::new(Site::new(home, home_ec2, &home_sdk, settings, &answered), others, answered))
}

/// A warning if a part of the allowlist matches no known instance type. A type may be newer than the SDK, so that is no
/// error.
pub fn allowlist_warning(allowlist: &Allowlist) -> Option<String> {
    let unmatched = allowlist.unmatched_parts(InstanceType::values());
    if unmatched.is_empty() {
        return None;
    }
    Some(format!("the allowlist has {unmatched:?}, which matches no known instance type, so no Node waits for it"))
}

async fn region(cloud: &CloudConfig, access: &Access) -> anyhow::Result<Sourced<Region>> {
    if let Some(region) = &cloud.region {
        return Ok(region.clone());
    }
    let variable = |name| Some((env::var(name).ok().filter(|value| !value.is_empty())?, name));
    let (name, source) = match variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")) {
        Some(found) => found,
        None => {
            let remedy = "no region; set Region in the cloud config, or AWS_REGION";
            let document =
                metadata(cloud, access, "/latest/dynamic/instance-identity/document").await.context(remedy)?;
            let document: serde_json::Value = serde_json::from_str(&document).context(remedy)?;
            (document["region"].as_str().context(remedy)?.to_owned(), "the instance metadata service")
        }
    };
    Ok(Sourced::new(keys::region(&name).map_err(|remedy| anyhow!("{source} gives {name:?}: {remedy}"))?, source))
}

async fn metadata(cloud: &CloudConfig, access: &Access, path: &str) -> anyhow::Result<String> {
    const HOP_LIMIT: &str = "off the host network, the instance's metadata hop limit must be at least 2";
    // A client that we build ourselves does not look at this variable.
    let disabled = env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    ensure!(!disabled, "AWS_EC2_METADATA_DISABLED rules out the metadata service (to use it {HOP_LIMIT})");
    let mut client = imds::Client::builder()
        .configure(&sdk::provider_config(access))
        .max_attempts(2)
        .operation_timeout(timing::METADATA_DEADLINE);
    if let Some(endpoint_override) = cloud.metadata_service() {
        client =
            client.endpoint(&endpoint_override.url).map_err(|error| anyhow!("ServiceOverride for ec2imds: {error}"))?;
    }
    let answer = client.build().get(path).await;
    answer
        .map(Into::into)
        .map_err(|error| anyhow!("the metadata service did not answer ({HOP_LIMIT}): {}", causes(&error)))
}

async fn own_instance(cloud: &CloudConfig, access: &Access, ec2: &Ec2) -> anyhow::Result<Arc<Instance>> {
    let id = metadata(cloud, access, "/latest/meta-data/instance-id").await?;
    let id = InstanceId::parse(id.trim()).context("the metadata service gave no instance ID")?;
    let mut attempts = 0;
    loop {
        attempts += 1;
        let error = match ec2.instance(&id).await {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => anyhow!("EC2 does not know this machine's instance {id}"),
            Err(error) if error.kind() == ErrorKind::Unauthorized => bail!(error),
            Err(error) => error.into(),
        };
        ensure!(attempts < OWN_INSTANCE_ATTEMPTS, error);
        tokio::time::sleep(timing::OWN_INSTANCE_RETRY).await;
    }
}
