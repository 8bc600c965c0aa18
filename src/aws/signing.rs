//! An endpoint that wants another service name in signatures. The SDK takes that only from an endpoint resolver.

use aws_smithy_runtime_api::client::endpoint::EndpointFuture;
use aws_smithy_types::endpoint::{Endpoint, EndpointAuthScheme};

use crate::config::cloud::ServiceOverride;

/// An endpoint whose requests are signed under the service name that a `[ServiceOverride]` gives.
#[derive(Debug)]
pub struct SignedAs(Endpoint);

impl SignedAs {
    /// The endpoint for an override that has a signing name, and `None` for any other.
    pub fn new(endpoint_override: Option<&ServiceOverride>) -> Option<Self> {
        let ServiceOverride { url, signing_name, .. } = endpoint_override?;
        let scheme = EndpointAuthScheme::with_capacity("sigv4", 1).put("signingName", signing_name.clone()?);
        Some(Self(Endpoint::builder().url(url.clone()).auth_scheme(scheme).build()))
    }
}

/// Makes [`SignedAs`] the endpoint resolver of a service. Each service has a trait of its own for that.
macro_rules! resolve_for {
    ($($sdk:ident),*) => {$(
        impl $sdk::config::endpoint::ResolveEndpoint for SignedAs {
            fn resolve_endpoint<'a>(&'a self, _: &'a $sdk::config::endpoint::Params) -> EndpointFuture<'a> {
                EndpointFuture::ready(Ok(self.0.clone()))
            }
        }
    )*};
}

resolve_for!(aws_sdk_ec2, aws_sdk_elasticloadbalancing, aws_sdk_elasticloadbalancingv2);
