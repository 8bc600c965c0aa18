//! Configuring the SDK, for any service: endpoints, signing and credentials.

use std::time::SystemTime;

use aws_config::{
    BehaviorVersion, SdkConfig, default_provider::credentials::DefaultCredentialsChain, imds,
    provider_config::ProviderConfig, retry::RetryConfig,
};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_runtime::static_stability::StaticStabilityCache;
use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use aws_types::{origin::Origin, service_config::ServiceConfigKey};

use super::{credentials::AssumedRole, reply::WholeReplies, transport::Transport};
use crate::{
    clock,
    config::{
        cloud::{CloudConfig, ServiceOverride},
        keys::Role,
        settings::Settings,
    },
    model::{action::Api, ids::Region, tag_labels::TagLabelKeys},
    timing,
};

/// How the process reaches AWS.
pub struct Access {
    /// The HTTP client under every client of the SDK.
    pub http: SharedHttpClient,
    /// The process's own credentials. `None` leaves it to the SDK to find them.
    pub credentials: Option<SharedCredentialsProvider>,
}

impl Access {
    /// The real network, with the CAs and the proxies that the environment names.
    pub fn from_env() -> anyhow::Result<Self> {
        Ok(Self { http: SharedHttpClient::new(Transport::from_env()?), credentials: None })
    }
}

/// Gives the SDK our date, by which it signs requests and renews credentials.
#[derive(Debug)]
struct WallClock;

impl TimeSource for WallClock {
    fn now(&self) -> SystemTime {
        clock::wall().into()
    }
}

/// What the SDK clients of one site are made from. They share their connections and their credentials.
pub struct Sdk<'a> {
    cloud: &'a CloudConfig,
    /// The tags that are kept of each instance, beside those that name a cluster.
    pub tag_labels: &'a TagLabelKeys,
    region: Region,
    shared: SdkConfig,
}

impl<'a> Sdk<'a> {
    /// Prepares the SDK for one site. All credentials come through the STS of the `home` region, since the STS of an
    /// opt-in region does not know the keys of an account which has not opted in.
    pub async fn load(
        settings: &'a Settings,
        home: &Region,
        region: &Region,
        role: Option<&Role>,
        access: &Access,
    ) -> Self {
        let (cloud, tag_labels) = (&settings.cloud, &settings.nodes.tag_labels);
        let at_home = Self { cloud, tag_labels, region: home.clone(), shared: own_identity(cloud, home, access).await };
        let mut shared = (at_home.shared.to_builder())
            .region(sdk_region(region))
            .http_client(WholeReplies { transport: access.http.clone(), tag_labels: tag_labels.clone() })
            .retry_config(RetryConfig::disabled());
        if let Some(role) = role {
            let sts = aws_sdk_sts::Client::new(&at_home.config_for(Api::Sts.id()));
            let assumed = AssumedRole { sts, role: role.clone() };
            shared = shared.credentials_provider(SharedCredentialsProvider::new(assumed));
        }
        Self { cloud, tag_labels, region: region.clone(), shared: shared.build() }
    }

    pub fn override_for(&self, service_id: &str) -> Option<&'a ServiceOverride> {
        self.cloud.service(service_id, &self.region)
    }

    pub fn config_for(&self, service_id: &str) -> SdkConfig {
        let mut config = self.shared.to_builder();
        let endpoint_override = self.override_for(service_id);
        if let Some(ServiceOverride { url, signing_region, .. }) = endpoint_override {
            config = config.endpoint_url(url).region(sdk_region(signing_region));
            // Without this, a variable such as `AWS_ENDPOINT_URL` would win over the cloud config.
            config.insert_origin("endpoint_url", Origin::shared_config());
        }
        // FIPS and dual-stack only choose among AWS's own endpoints, and the SDK refuses them beside any other.
        if endpoint_override.is_some() || self.environment_overrides(service_id) {
            config = config.use_fips(false).use_dual_stack(false);
        }
        config.build()
    }

    /// Whether a variable such as `AWS_ENDPOINT_URL`, or the profile, gives the service an endpoint.
    fn environment_overrides(&self, service_id: &str) -> bool {
        let key =
            ServiceConfigKey::builder().service_id(service_id).env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
        let own_endpoint = key.ok().and_then(|key| self.shared.service_config()?.load_config(key));
        own_endpoint.is_some() || self.shared.endpoint_url().is_some()
    }
}

fn sdk_region(region: &Region) -> aws_config::Region {
    aws_config::Region::new(region.to_string())
}

/// The version of the SDK's behaviour. It is pinned, because the SDK's defaults move with it.
fn behavior() -> BehaviorVersion {
    BehaviorVersion::v2026_12_14()
}

/// The settings for the clients that we build outside the SDK's loader.
pub fn provider_config(access: &Access) -> ProviderConfig {
    ProviderConfig::without_region().with_behavior_version(Some(behavior())).with_http_client(access.http.clone())
}

/// The SDK's settings with the credentials that the process itself has, before any role is assumed.
async fn own_identity(cloud: &CloudConfig, region: &Region, access: &Access) -> SdkConfig {
    let mut loader = aws_config::defaults(behavior())
        .region(sdk_region(region))
        .http_client(access.http.clone())
        .time_source(WallClock)
        .identity_cache(StaticStabilityCache::builder().load_timeout(timing::CREDENTIALS_DEADLINE).build());
    if let Some(credentials) = &access.credentials {
        loader = loader.credentials_provider(credentials.clone());
    } else if let Some(client) = cloud
        .metadata_service()
        .and_then(|endpoint_override| imds::Client::builder().endpoint(&endpoint_override.url).ok())
    {
        let providers = provider_config(access);
        let chain = DefaultCredentialsChain::builder()
            .imds_client(client.configure(&providers).build())
            .configure(providers)
            .region(sdk_region(region));
        loader = loader.credentials_provider(chain.build().await);
    }
    loader.load().await
}
