//! The metric of how each Service's latest reconcile went.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use strum::IntoEnumIterator;

use crate::{metrics::METRICS, model::ids::BalancerName};

/// How a Service's latest reconcile went.
#[derive(Clone, Copy, PartialEq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ServiceState {
    Ready,
    Failing,
    Deleting,
}

/// The state of each Service that has one.
pub struct States(Mutex<BTreeMap<BalancerName, ServiceState>>);

impl States {
    pub fn new() -> Self {
        for state in ServiceState::iter() {
            gauge(state).set(0);
        }
        Self(Mutex::default())
    }

    pub fn set(&self, name: &BalancerName, state: Option<ServiceState>) {
        let states = &mut *self.0.lock();
        if let Some(old) = states.remove(name) {
            gauge(old).dec();
        }
        if let Some(new) = state {
            gauge(new).inc();
            states.insert(name.clone(), new);
        }
    }

    /// The Services whose latest sync has succeeded.
    pub fn ready(&self) -> Vec<BalancerName> {
        self.0.lock().iter().filter(|(_, state)| **state == ServiceState::Ready).map(|(name, _)| name.clone()).collect()
    }
}

fn gauge(state: ServiceState) -> Gauge {
    METRICS.load_balancers.get_or_create_owned(&[("state", state.into())])
}
