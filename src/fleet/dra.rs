//! What Dynamic Resource Allocation offers on each Node, and what its claims hold.
//!
//! A driver may offer one GPU many times over: as `gpu-0`, and as each MIG cut that could be made of it, such as
//! `gpu-0-mig-1g10gb-19-0`. All of those draw on one counter set. Here they count as one accelerator, which a claim
//! on any of them takes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::usage::Usages;
use crate::model::{
    devices::Devices,
    ids::{NodeName, Uid},
    pod::Pod,
};

/// The drivers whose devices are accelerators, and not network cards or channels.
const ACCELERATOR_DRIVERS: [&str; 3] = ["gpu.nvidia.com", "gpu.amd.com", "neuron.aws.com"];

/// The objects of DRA that we read.
#[derive(Default)]
pub struct Dra {
    pub slices: Vec<ResourceSlice>,
    pub claims: Vec<ResourceClaim>,
    pub taint_rules: Vec<DeviceTaintRule>,
}

/// Some of the devices of one pool.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    spec: SliceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: String,
    node_name: Option<NodeName>,
    pool: DevicePool,
    devices: Vec<Device>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DevicePool {
    name: String,
    generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: String,
    attributes: Attributes,
    consumes_counters: Vec<Consumption>,
    taints: Vec<DeviceTaint>,
    /// The other fields, as version v1beta1 nests them.
    basic: Option<Box<Self>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attributes {
    r#type: TextAttribute,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TextAttribute {
    string: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Consumption {
    counter_set: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceTaint {
    effect: String,
}

/// A taint that an administrator has put on devices.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DeviceTaintRule {
    spec: RuleSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    /// The devices that get the taint. A rule without a selector taints nothing.
    device_selector: Option<DeviceSelector>,
    taint: DeviceTaint,
}

/// Which devices a rule taints. A field that is absent matches every device.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceSelector {
    driver: Option<String>,
    pool: Option<String>,
    device: Option<String>,
    /// A class and the `selectors` choose devices by CEL expressions, which we do not evaluate.
    device_class_name: Option<String>,
    selectors: Vec<serde::de::IgnoredAny>,
}

/// A request for devices, and those that it has been given.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    status: ClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatus {
    allocation: Allocation,
    reserved_for: Vec<Consumer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Consumer {
    uid: Uid,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allocation {
    devices: AllocatedDevices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AllocatedDevices {
    results: Vec<AllocatedDevice>,
}

#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(default, rename_all = "camelCase")]
struct AllocatedDevice {
    driver: String,
    pool: String,
    device: String,
    /// True for a monitor's claim, which leaves the device to others.
    admin_access: bool,
}

impl Device {
    fn details(&self) -> &Self {
        self.basic.as_deref().unwrap_or(self)
    }

    /// A name that all devices of one physical accelerator share.
    fn accelerator(&self) -> &str {
        let by_name = || self.name.split_once("-mig").map_or(&*self.name, |(gpu, _)| gpu);
        self.details().consumes_counters.first().map_or_else(by_name, |consumption| &consumption.counter_set)
    }

    fn is_a_cut(&self) -> bool {
        self.details().attributes.r#type.string.starts_with("mig")
    }
}

impl DeviceTaint {
    fn repels(&self) -> bool {
        matches!(&*self.effect, "NoSchedule" | "NoExecute")
    }
}

impl DeviceSelector {
    /// Whether the rule taints the device. An expression is taken to match within the pool that the rule names. Without
    /// a pool it would condemn every Node.
    fn selects(&self, driver: &str, pool: &str, device: &str) -> bool {
        let fields = [(&self.driver, driver), (&self.pool, pool), (&self.device, device)];
        let has_expressions = self.device_class_name.is_some() || !self.selectors.is_empty();
        (self.pool.is_some() || !has_expressions)
            && fields.iter().all(|(wanted, value)| wanted.as_ref().is_none_or(|wanted| wanted == value))
    }
}

impl ResourceClaim {
    fn accelerators(&self) -> impl Iterator<Item = &AllocatedDevice> {
        let all = self.status.allocation.devices.results.iter();
        all.filter(|held| !held.admin_access && ACCELERATOR_DRIVERS.contains(&&*held.driver))
    }
}

fn count<T>(items: impl IntoIterator<Item = T>) -> u32 {
    u32::try_from(items.into_iter().count()).unwrap_or(u32::MAX)
}

impl Dra {
    /// Adds the accelerators that the slices offer, those of them that the claims hold, and the taints of any device.
    pub fn add_to(&self, usages: &mut Usages) {
        let held = self.claims.iter().flat_map(ResourceClaim::accelerators);
        let held: BTreeSet<(&str, &str, &str)> = held.map(|held| (&*held.driver, &*held.pool, &*held.device)).collect();
        let rules = self.repelling_rules_by_pool();

        for ((driver, pool), (node, devices)) in self.pools() {
            let usage = usages.entry(node.clone()).or_default();
            let rules: Vec<_> = [None, Some(pool)].iter().filter_map(|pool| rules.get(pool)).flatten().collect();
            usage.has_a_tainted_device |= devices.iter().any(|device| {
                device.details().taints.iter().any(DeviceTaint::repels)
                    || rules.iter().any(|rule| rule.selects(driver, pool, &device.name))
            });
            if !ACCELERATOR_DRIVERS.contains(&driver) {
                continue;
            }
            let accelerators = |keep: &dyn Fn(&Device) -> bool| {
                count(BTreeSet::from_iter(
                    devices.iter().filter(|device| keep(device)).map(|device| device.accelerator()),
                ))
            };
            let whole = accelerators(&|device| !device.is_a_cut());
            usage.offered_by_dra = usage.offered_by_dra.plus(&Devices::by_dra(whole, accelerators(&|_| true) - whole));
            usage.claimed_by_dra += accelerators(&|device| held.contains(&(driver, pool, &device.name)));
        }
    }

    /// The Node and the devices of each pool that is on one Node, by the pool's driver and name.
    fn pools(&self) -> BTreeMap<(&str, &str), (&NodeName, Vec<&Device>)> {
        let mut slices_by_pool: BTreeMap<(&str, &str), Vec<&SliceSpec>> = BTreeMap::new();
        for ResourceSlice { spec } in &self.slices {
            slices_by_pool.entry((&spec.driver, &spec.pool.name)).or_default().push(spec);
        }
        let mut pools = BTreeMap::new();
        for (pool, mut slices) in slices_by_pool {
            // A pool that is being replaced has slices of two generations.
            let newest = slices.iter().map(|slice| slice.pool.generation).max();
            slices.retain(|slice| Some(slice.pool.generation) == newest);
            if let Some(node) = slices.iter().find_map(|slice| slice.node_name.as_ref()) {
                pools.insert(pool, (node, slices.iter().flat_map(|slice| &slice.devices).collect()));
            }
        }
        pools
    }

    /// The selectors of the rules that keep pods off, by the pool that each names.
    fn repelling_rules_by_pool(&self) -> BTreeMap<Option<&str>, Vec<&DeviceSelector>> {
        let mut by_pool: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for DeviceTaintRule { spec } in self.taint_rules.iter().filter(|rule| rule.spec.taint.repels()) {
            if let Some(selector) = &spec.device_selector {
                by_pool.entry(selector.pool.as_deref()).or_default().push(selector);
            }
        }
        by_pool
    }
}

/// Adds the accelerators that these pods hold by their claims. A claim that several of them share counts once.
pub fn add_claims_of(usages: &mut Usages, pods: &[Pod], claims: &[ResourceClaim]) {
    let nodes: BTreeMap<&Uid, &NodeName> = pods.iter().filter_map(|pod| Some((pod.uid(), pod.node()?))).collect();
    let mut held: BTreeMap<&NodeName, BTreeSet<&AllocatedDevice>> = BTreeMap::new();
    for claim in claims {
        if let Some(node) = claim.status.reserved_for.iter().find_map(|consumer| nodes.get(&consumer.uid)) {
            held.entry(node).or_default().extend(claim.accelerators());
        }
    }
    for (node, devices) in held {
        usages.entry(node.clone()).or_default().claimed_by_dra = count(devices);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fleet::usage::{self, Usage};

    fn parse<T: serde::de::DeserializeOwned>(objects: Value) -> Vec<T> {
        serde_json::from_value(objects).unwrap()
    }

    fn claim(devices: &[&str], pods: &[&str]) -> Value {
        let result = |device| json!({ "driver": "gpu.nvidia.com", "pool": "n", "device": device });
        let allocation = json!({ "devices": { "results": Vec::from_iter(devices.iter().map(result)) } });
        let consumers = Vec::from_iter(pods.iter().map(|uid| json!({ "uid": uid })));
        json!({ "status": { "allocation": allocation, "reservedFor": consumers } })
    }

    /// The usage of a Node whose pool has these devices, of which these are claimed.
    fn usage_of(devices: Value, claimed: &[&str], taint_rules: Value) -> Usage {
        let spec = json!({ "driver": "gpu.nvidia.com", "nodeName": "n", "pool": { "name": "n" }, "devices": devices });
        let mut usages = Usages::new();
        let (slices, claims) = (parse(json!([{ "spec": spec }])), parse(json!([claim(claimed, &[])])));
        Dra { slices, claims, taint_rules: parse(taint_rules) }.add_to(&mut usages);
        usages.into_values().next().unwrap()
    }

    fn device(name: &str, kind: &str, counter_set: Option<&str>) -> Value {
        let counters = Vec::from_iter(counter_set.map(|name| json!({ "counterSet": name })));
        json!({ "name": name, "attributes": { "type": { "string": kind } }, "consumesCounters": counters })
    }

    #[test]
    fn a_gpu_counts_once_however_it_can_be_cut() {
        let partitionable = ["a", "b"].map(|gpu| {
            [("whole", "gpu"), ("left", "mig"), ("right", "mig")]
                .map(|(part, kind)| device(&format!("{gpu}-{part}"), kind, Some(gpu)))
        });
        let usage = usage_of(json!(partitionable.concat()), &["a-left", "a-right"], json!([]));
        assert_eq!((usage.offered_by_dra, usage.claimed_by_dra), (Devices::by_dra(2, 0), 1));

        let cut_for_good = [("gpu-0-mig-9-0", "mig"), ("gpu-0-mig-9-4", "mig"), ("gpu-1", "gpu")];
        let in_v1beta1 = cut_for_good.map(|(name, kind)| json!({ "name": name, "basic": device("", kind, None) }));
        assert_eq!(usage_of(json!(in_v1beta1), &[], json!([])).offered_by_dra, Devices::by_dra(1, 1));
    }

    #[test]
    fn a_taint_counts_from_the_driver_or_from_a_rule_unless_it_only_informs() {
        let rule = |selector: Value, effect| {
            json!([{ "spec": {
            "deviceSelector": selector, "taint": { "effect": effect },
        } }])
        };
        for (own_effect, rules, is_tainted) in [
            ("NoSchedule", json!([]), true),
            ("NoExecute", json!([]), true),
            ("None", json!([]), false),
            ("None", rule(json!({ "pool": "n", "device": "gpu-0" }), "NoExecute"), true),
            ("None", rule(json!({ "driver": "gpu.nvidia.com" }), "NoSchedule"), true),
            ("None", rule(json!({ "pool": "other" }), "NoSchedule"), false),
            ("None", rule(json!({ "pool": "n" }), "None"), false),
            ("None", rule(json!({ "pool": "n", "selectors": [{}] }), "NoSchedule"), true),
            ("None", rule(json!({ "selectors": [{}] }), "NoSchedule"), false),
            ("None", rule(Value::Null, "NoSchedule"), false),
        ] {
            let devices = json!([{ "name": "gpu-0", "taints": [{ "effect": own_effect }] }]);
            assert_eq!(usage_of(devices, &[], rules.clone()).has_a_tainted_device, is_tainted, "{own_effect}, {rules}");
        }
    }

    #[test]
    fn a_jobs_gpus_count_once_for_a_shared_claim_and_for_a_request_that_dra_serves() {
        let pod = |uid: &str, gpus: &str| {
            let container = json!({ "resources": { "requests": { "nvidia.com/gpu": gpus } } });
            json!({ "metadata": { "uid": uid }, "spec": { "nodeName": "n", "containers": [container] } })
        };
        let pods: Vec<Pod> = parse(json!([pod("a", "0"), pod("b", "0"), pod("c", "1")]));
        let claims = [claim(&["g0", "g1"], &["a", "b"]), claim(&["g2"], &["c"]), claim(&["g3"], &["another job's"])];
        let mut usages = Usages::new();
        pods.iter().for_each(|pod| usage::add_pod(&mut usages, pod));
        add_claims_of(&mut usages, &pods, &parse(json!(claims)));
        assert_eq!(usages[&"n".into()].taken(&Devices::default()), 3);
    }
}
