//! Configuring the SDK: endpoints, signing and credentials.

use aws_config::{
    BehaviorVersion, SdkConfig, default_provider::credentials::DefaultCredentialsChain, imds, retry::RetryConfig,
};
use aws_sdk_ec2::config::endpoint::{Endpoint, EndpointFuture, Params, ResolveEndpoint};
use aws_smithy_types::endpoint::EndpointAuthScheme;

use super::role::AssumedRole;
use crate::{
    config::cloud::{CloudConfig, ServiceOverride},
    model::ids::Region,
};

pub async fn client(cloud: &CloudConfig, region: &Region) -> aws_sdk_ec2::Client {
    let shared = shared_config(cloud, region).await;
    let mut config = aws_sdk_ec2::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
    if let Some(ServiceOverride { url, signing_region, signing_name, .. }) = cloud.service("ec2", region) {
        config = config.endpoint_url(url).region(sdk_region(signing_region));
        if let Some(name) = signing_name {
            config = config.endpoint_resolver(SignedAs(signed_endpoint(url, name)));
        }
    }
    if let Some(role) = &cloud.role {
        let mut sts_config = aws_sdk_sts::config::Builder::from(&shared);
        if let Some(moved) = cloud.service("sts", region) {
            sts_config = sts_config.endpoint_url(&moved.url).region(sdk_region(&moved.signing_region));
        }
        let sts = aws_sdk_sts::Client::from_conf(sts_config.build());
        config = config.credentials_provider(AssumedRole { sts, role: role.value.clone() });
    }
    aws_sdk_ec2::Client::from_conf(config.build())
}

fn sdk_region(region: &Region) -> aws_config::Region {
    aws_config::Region::new(region.to_string())
}

async fn shared_config(cloud: &CloudConfig, region: &Region) -> SdkConfig {
    // Pinned, because the SDK's defaults move with it.
    let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14()).region(sdk_region(region));
    if let Some(client) = cloud.metadata_service().and_then(|moved| imds::Client::builder().endpoint(&moved.url).ok()) {
        let chain = DefaultCredentialsChain::builder();
        loader =
            loader.credentials_provider(chain.region(sdk_region(region)).imds_client(client.build()).build().await);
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
