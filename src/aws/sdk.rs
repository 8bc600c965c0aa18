//! Configuring the SDK: endpoints, signing and credentials.

use aws_config::{
    BehaviorVersion, SdkConfig, default_provider::credentials::DefaultCredentialsChain, imds,
    provider_config::ProviderConfig, retry::RetryConfig,
};
use aws_runtime::static_stability::StaticStabilityCache;
use aws_sdk_ec2::config::endpoint::{Endpoint, EndpointFuture, Params, ResolveEndpoint};
use aws_smithy_types::endpoint::EndpointAuthScheme;
use aws_types::service_config::ServiceConfigKey;

use super::{reply::WholeReplies, role::AssumedRole, transport::Transport};
use crate::{
    config::cloud::{CloudConfig, ServiceOverride},
    model::ids::Region,
    timing,
};

pub async fn client(cloud: &CloudConfig, region: &Region, transport: &Transport) -> aws_sdk_ec2::Client {
    let shared = shared_config(cloud, region, transport).await;
    let mut config = aws_sdk_ec2::config::Builder::from(&shared)
        .http_client(WholeReplies(transport.clone()))
        .retry_config(RetryConfig::disabled());
    let moved = cloud.service("ec2", region);
    if let Some(ServiceOverride { url, signing_region, signing_name, .. }) = moved {
        config = config.endpoint_url(url).region(sdk_region(signing_region));
        if let Some(name) = signing_name {
            config = config.endpoint_resolver(SignedAs(signed_endpoint(url, name)));
        }
    }
    // These two only choose among AWS's own endpoints, and the SDK refuses them beside any other.
    if moved.is_some() || environment_moves("EC2", &shared) {
        config = config.use_fips(false).use_dual_stack(false);
    }
    if let Some(role) = &cloud.role {
        let sts = sts_client(cloud, region, &shared);
        config = config.credentials_provider(AssumedRole { sts, role: role.value.clone() });
    }
    aws_sdk_ec2::Client::from_conf(config.build())
}

fn sts_client(cloud: &CloudConfig, region: &Region, shared: &SdkConfig) -> aws_sdk_sts::Client {
    let mut config = aws_sdk_sts::config::Builder::from(shared);
    let moved = cloud.service("sts", region);
    if let Some(moved) = moved {
        config = config.endpoint_url(&moved.url).region(sdk_region(&moved.signing_region));
    }
    if moved.is_some() || environment_moves("STS", shared) {
        config = config.use_fips(false).use_dual_stack(false);
    }
    aws_sdk_sts::Client::from_conf(config.build())
}

/// Whether a variable such as `AWS_ENDPOINT_URL`, or the profile, gives the service an endpoint.
fn environment_moves(service: &str, shared: &SdkConfig) -> bool {
    let key = ServiceConfigKey::builder().service_id(service).env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
    let own_endpoint = key.ok().and_then(|key| shared.service_config()?.load_config(key));
    own_endpoint.is_some() || shared.endpoint_url().is_some()
}

fn sdk_region(region: &Region) -> aws_config::Region {
    aws_config::Region::new(region.to_string())
}

/// Pinned, because the SDK's defaults move with it.
fn behavior() -> BehaviorVersion {
    BehaviorVersion::v2026_12_14()
}

/// For the clients that we build outside the SDK's loader.
pub fn provider_config(transport: &Transport) -> ProviderConfig {
    ProviderConfig::without_region().with_behavior_version(Some(behavior())).with_http_client(transport.clone())
}

async fn shared_config(cloud: &CloudConfig, region: &Region, transport: &Transport) -> SdkConfig {
    let mut loader = aws_config::defaults(behavior())
        .region(sdk_region(region))
        .http_client(transport.clone())
        .identity_cache(StaticStabilityCache::builder().load_timeout(timing::CREDENTIALS_DEADLINE).build());
    if let Some(client) = cloud.metadata_service().and_then(|moved| imds::Client::builder().endpoint(&moved.url).ok()) {
        let providers = provider_config(transport);
        let chain = DefaultCredentialsChain::builder()
            .imds_client(client.configure(&providers).build())
            .configure(providers)
            .region(sdk_region(region));
        loader = loader.credentials_provider(chain.build().await);
    }
    loader.load().await
}

/// An endpoint that wants another service name in signatures. The SDK takes that only from an endpoint resolver.
#[derive(Debug)]
struct SignedAs(Endpoint);

fn signed_endpoint(url: &str, name: &str) -> Endpoint {
    let scheme = EndpointAuthScheme::with_capacity("sigv4", 1).put("signingName", name.to_owned());
    Endpoint::builder().url(url.to_owned()).auth_scheme(scheme).build()
}

impl ResolveEndpoint for SignedAs {
    fn resolve_endpoint<'a>(&'a self, _: &'a Params) -> EndpointFuture<'a> {
        EndpointFuture::ready(Ok(self.0.clone()))
    }
}
