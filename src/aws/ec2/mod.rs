//! The calls to EC2, with a module for each kind of resource.

pub mod capacity;
mod convert;
pub mod dry_run;
mod health;
pub mod instances;
mod managed;
pub mod routes;
pub mod tags;
pub mod topology;
pub mod zones;

use std::{collections::HashMap, sync::Arc, time::Instant};

use aws_sdk_ec2::{
    config::endpoint::{Endpoint, EndpointFuture, Params, ResolveEndpoint},
    types::Filter,
};
use aws_smithy_types::endpoint::EndpointAuthScheme;
use parking_lot::Mutex;

use super::{caller::Caller, sdk::Sdk};
use crate::{
    config::cloud::ServiceOverride,
    model::action::{Action, Service},
};

/// The EC2 client of one site.
pub struct Ec2 {
    sdk: aws_sdk_ec2::Client,
    pub caller: Arc<Caller>,
    /// The actions for which EC2 has rejected the parameter that asks for managed instances.
    skip_managed_until: Mutex<HashMap<Action, Instant>>,
}

impl Ec2 {
    pub(super) fn new(sdk: &Sdk<'_>, caller: Arc<Caller>) -> Self {
        let service_id = Service::Ec2.id();
        let mut config = aws_sdk_ec2::config::Builder::from(&sdk.config_for(service_id));
        if let Some(ServiceOverride { url, signing_name: Some(name), .. }) = sdk.override_for(service_id) {
            config = config.endpoint_resolver(SignedAs::new(url, name));
        }
        Self { sdk: aws_sdk_ec2::Client::from_conf(config.build()), caller, skip_managed_until: Mutex::default() }
    }
}

fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Filter {
    Filter::builder().name(name).set_values(Some(texts(values))).build()
}

fn texts(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

/// An endpoint that wants another service name in signatures. The SDK takes that only from an endpoint resolver.
#[derive(Debug)]
struct SignedAs(Endpoint);

impl SignedAs {
    fn new(url: &str, name: &str) -> Self {
        let scheme = EndpointAuthScheme::with_capacity("sigv4", 1).put("signingName", name.to_owned());
        Self(Endpoint::builder().url(url.to_owned()).auth_scheme(scheme).build())
    }
}

impl ResolveEndpoint for SignedAs {
    fn resolve_endpoint<'a>(&'a self, _: &'a Params) -> EndpointFuture<'a> {
        EndpointFuture::ready(Ok(self.0.clone()))
    }
}
