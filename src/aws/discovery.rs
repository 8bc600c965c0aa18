//! Where we are: the region, the cluster and the credentials. The metadata service is asked only for what is not
//! configured, because from a pod it often cannot be reached.

use std::{env, sync::Arc};

use anyhow::{Context, anyhow, bail, ensure};
use aws_config::imds;
use aws_sdk_ec2::types::InstanceType;

use super::{
    call::{Ec2, causes},
    sdk,
    transport::Transport,
};
use crate::{
    config::{
        cloud::{self, CloudConfig, Sourced},
        settings::Settings,
    },
    model::{
        allowlist::Allowlist,
        aws_error::ErrorKind,
        ids::{ClusterId, InstanceId, Region, VpcId},
        instance::Instance,
        search::Cluster,
    },
    runtime::authority::Authority,
    timing,
};

const OWN_INSTANCE_ATTEMPTS: usize = 5;

pub struct Environment {
    pub ec2: Arc<Ec2>,
    pub region: Sourced<Region>,
    pub cluster_id: Option<Sourced<ClusterId>>,
    pub vpc: Option<Sourced<VpcId>>,
    endpoint: Option<String>,
}

impl Environment {
    pub fn cluster(&self) -> Option<Cluster> {
        Some(Cluster {
            id: self.cluster_id.clone()?.value,
            region: self.region.value.clone(),
            vpc: self.vpc.clone().map(|vpc| vpc.value),
        })
    }

    /// The effective settings, by name.
    pub fn summary(&self, settings: &Settings) -> Vec<(&'static str, Sourced<String>)> {
        fn show<T>(setting: &Option<Sourced<T>>, text: impl Fn(&T) -> String) -> Option<Sourced<String>> {
            setting.as_ref().map(|setting| Sourced::new(text(&setting.value), &setting.source))
        }
        let families: Vec<_> = settings.nodes.addresses.families.iter().map(ToString::to_string).collect();
        let families_source =
            if settings.cloud.families.is_empty() { "the default" } else { "NodeIPFamilies in the cloud config" };
        let rows = [
            ("region", Some(Sourced::new(self.region.value.to_string(), &self.region.source))),
            ("cluster ID", show(&self.cluster_id, ToString::to_string)),
            ("VPC", show(&self.vpc, ToString::to_string)),
            ("role", show(&settings.cloud.role, |role| role.arn.clone())),
            (
                "EC2 endpoint",
                self.endpoint.clone().map(|url| Sourced::new(url, "a ServiceOverride in the cloud config")),
            ),
            ("IP families", Some(Sourced::new(families.join(","), families_source))),
            (
                "allowlist",
                Some(Sourced::new(
                    settings.topology.policy.allowlist.pattern().into(),
                    &settings.topology.allowlist_source,
                )),
            ),
        ];
        rows.into_iter().filter_map(|(name, setting)| Some((name, setting?))).collect()
    }
}

pub async fn discover(settings: &Settings, authority: Arc<Authority>) -> anyhow::Result<Environment> {
    let cloud = &settings.cloud;
    let transport = Transport::from_env()?;
    let region = region(cloud, &transport).await?;
    let sdk = sdk::client(cloud, &region.value, &transport).await;
    let mut environment = Environment {
        ec2: Arc::new(Ec2::new(sdk, settings, authority)),
        endpoint: cloud.service("ec2", &region.value).map(|found| found.url.clone()),
        cluster_id: cloud.cluster_id.clone(),
        vpc: cloud.vpc.clone(),
        region,
    };
    if environment.cluster_id.is_none() && settings.needs_cluster_id() {
        let remedy = "no cluster ID; set KubernetesClusterID in the cloud config";
        let own = own_instance(cloud, &transport, &environment.ec2).await.context(remedy)?;
        let source = format!("this machine's instance {}", own.id);
        environment.cluster_id = match &own.clusters[..] {
            [id] => Some(Sourced::new(id.clone(), &source)),
            [] => bail!("{remedy}, or tag {source} with {}NAME", ClusterId::TAG_PREFIX),
            [first, second, ..] => bail!("{remedy}: {source} is tagged for both {first:?} and {second:?}"),
        };
        environment.vpc = environment.vpc.or_else(|| Some(Sourced::new(own.vpc.clone()?, source)));
    }
    Ok(environment)
}

/// Says what the allowlist names in vain. A type may be newer than the SDK, so that is no error.
pub fn allowlist_warning(allowlist: &Allowlist) -> Option<String> {
    let unmatched = allowlist.unmatched_parts(InstanceType::values());
    if unmatched.is_empty() {
        return None;
    }
    Some(format!("the allowlist has {unmatched:?}, which matches no known instance type, so no Node waits for it"))
}

async fn region(cloud: &CloudConfig, transport: &Transport) -> anyhow::Result<Sourced<Region>> {
    if let Some(region) = &cloud.region {
        return Ok(region.clone());
    }
    let variable = |name| Some((env::var(name).ok().filter(|value| !value.is_empty())?, name));
    let (name, source) = match variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")) {
        Some(found) => found,
        None => {
            let remedy = "no region; set Region in the cloud config, or AWS_REGION";
            let document =
                metadata(cloud, transport, "/latest/dynamic/instance-identity/document").await.context(remedy)?;
            let document: serde_json::Value = serde_json::from_str(&document).context(remedy)?;
            (document["region"].as_str().context(remedy)?.to_owned(), "the instance metadata service")
        }
    };
    Ok(Sourced::new(cloud::region(&name).map_err(|remedy| anyhow!("{source} gives {name:?}: {remedy}"))?, source))
}

async fn metadata(cloud: &CloudConfig, transport: &Transport, path: &str) -> anyhow::Result<String> {
    const HOP_LIMIT: &str = "off the host network, the instance's metadata hop limit must be at least 2";
    // A client that we build ourselves does not look at this variable.
    let disabled = env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    ensure!(!disabled, "AWS_EC2_METADATA_DISABLED rules out the metadata service (to use it {HOP_LIMIT})");
    let mut client = imds::Client::builder()
        .configure(&sdk::provider_config(transport))
        .max_attempts(2)
        .operation_timeout(timing::METADATA_DEADLINE);
    if let Some(moved) = cloud.metadata_service() {
        client = client.endpoint(&moved.url).map_err(|error| anyhow!("ServiceOverride for ec2imds: {error}"))?;
    }
    let answer = client.build().get(path).await;
    answer
        .map(Into::into)
        .map_err(|error| anyhow!("the metadata service did not answer ({HOP_LIMIT}): {}", causes(&error)))
}

async fn own_instance(cloud: &CloudConfig, transport: &Transport, ec2: &Ec2) -> anyhow::Result<Arc<Instance>> {
    let id = metadata(cloud, transport, "/latest/meta-data/instance-id").await?;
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
