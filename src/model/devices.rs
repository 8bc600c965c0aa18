//! Accelerators, as a Node offers them or as a pod asks for them.

use std::collections::BTreeMap;

/// Kubernetes has several names for the same hardware, and counts each apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Devices {
    /// Of any maker, from a device plugin.
    pub gpus: u32,
    pub neuron_devices: u32,
    /// The same silicon again, in smaller units.
    pub neuron_cores: u32,
    pub mig_slices: u32,
    /// Those offered or claimed through Dynamic Resource Allocation.
    pub dra_devices: u32,
}

impl From<BTreeMap<String, String>> for Devices {
    fn from(resources: BTreeMap<String, String>) -> Self {
        let mut devices = Self::default();
        for (name, text) in resources {
            let count = match name.as_str() {
                "nvidia.com/gpu" | "nvidia.com/gpu.shared" | "amd.com/gpu" | "habana.ai/gaudi" => &mut devices.gpus,
                "aws.amazon.com/neuron" => &mut devices.neuron_devices,
                "aws.amazon.com/neuroncore" => &mut devices.neuron_cores,
                name if name.starts_with("nvidia.com/mig-") => &mut devices.mig_slices,
                _ => continue,
            };
            *count = count.saturating_add(quantity(&text).unwrap_or(0));
        }
        devices
    }
}

impl Devices {
    /// How many accelerators that is, with no silicon counted twice.
    pub fn count(self) -> u32 {
        self.taken_by(Self { neuron_cores: if self.neuron_devices > 0 { 0 } else { self.neuron_cores }, ..self })
    }

    /// How many of these accelerators `requests` take. One core takes its whole device.
    pub fn taken_by(self, requests: Self) -> u32 {
        let cores_per_device = self.neuron_cores.checked_div(self.neuron_devices).unwrap_or(1).max(1);
        let parts = [
            requests.gpus,
            requests.neuron_devices,
            requests.neuron_cores.div_ceil(cores_per_device),
            requests.mig_slices,
            requests.dra_devices,
        ];
        parts.into_iter().fold(0, u32::saturating_add)
    }

    /// Combines the counts of each kind.
    pub fn zip_with(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            gpus: combine(self.gpus, other.gpus),
            neuron_devices: combine(self.neuron_devices, other.neuron_devices),
            neuron_cores: combine(self.neuron_cores, other.neuron_cores),
            mig_slices: combine(self.mig_slices, other.mig_slices),
            dra_devices: combine(self.dra_devices, other.dra_devices),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip_with(other, u32::saturating_add)
    }

    /// Whether there are at least as many of each kind.
    pub fn covers(self, other: Self) -> bool {
        self.zip_with(other, u32::max) == self
    }
}

/// A whole quantity. The API server writes 1000 as `1k`, and keeps `1Ki` and `1e3` as they were given.
fn quantity(text: &str) -> Option<u32> {
    const SUFFIXES: [(&str, f64); 4] = [("k", 1e3), ("M", 1e6), ("Ki", 1024.0), ("Mi", 1_048_576.0)];
    let suffixed = SUFFIXES.iter().find_map(|&(suffix, factor)| Some((text.strip_suffix(suffix)?, factor)));
    let (number, factor) = suffixed.unwrap_or((text, 1.0));
    Some((number.parse::<f64>().ok()? * factor) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn devices(resources: &[(&str, &str)]) -> Devices {
        Devices::from(
            resources.iter().map(|&(name, count)| (name.to_owned(), count.to_owned())).collect::<BTreeMap<_, _>>(),
        )
    }

    #[test]
    fn quantities_are_read_in_every_form() {
        assert_eq!(
            ["8", "1k", "2Ki", "1e3", "x"].map(|text| devices(&[("nvidia.com/gpu", text)]).count()),
            [8, 1000, 2048, 1000, 0]
        );
    }

    #[test]
    fn neuron_cores_take_their_devices_and_are_not_counted_beside_them() {
        let node = devices(&[("aws.amazon.com/neuron", "16"), ("aws.amazon.com/neuroncore", "64"), ("cpu", "192")]);
        assert_eq!((node.count(), node.taken_by(devices(&[("aws.amazon.com/neuroncore", "5")]))), (16, 2));
        assert_eq!(devices(&[("aws.amazon.com/neuroncore", "2")]).count(), 2);
    }
}
