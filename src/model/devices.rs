//! Accelerators and EFA devices, as a Node offers them or as a pod asks for them.

use std::collections::BTreeMap;

use super::ids::CommonText;

/// How many devices there are under each resource name. Kubernetes has several names for the same hardware, and
/// counts each apart. The names are sorted, and those of other resources are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Devices(Box<[(CommonText, u32)]>);

/// What a resource name stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DeviceKind {
    WholeGpu,
    /// A MIG slice, or a turn on a GPU that is time-sliced.
    PartOfAGpu,
    NeuronDevice,
    /// The silicon of the Neuron devices again, in smaller units.
    NeuronCore,
    Efa,
}

impl DeviceKind {
    fn of(name: &str) -> Option<Self> {
        Some(match name {
            "nvidia.com/gpu" | "amd.com/gpu" | "habana.ai/gaudi" | Devices::WHOLE_BY_DRA => Self::WholeGpu,
            "nvidia.com/gpu.shared" | Devices::CUT_BY_DRA => Self::PartOfAGpu,
            _ if name.starts_with("nvidia.com/mig-") => Self::PartOfAGpu,
            "aws.amazon.com/neuron" => Self::NeuronDevice,
            "aws.amazon.com/neuroncore" => Self::NeuronCore,
            "vpc.amazonaws.com/efa" => Self::Efa,
            _ => return None,
        })
    }
}

impl From<BTreeMap<String, String>> for Devices {
    fn from(resources: BTreeMap<String, String>) -> Self {
        let ours = resources.into_iter().filter(|(name, _)| DeviceKind::of(name).is_some());
        Self::new(ours.map(|(name, text)| (name.into(), quantity(&text).unwrap_or(0))).collect())
    }
}

impl Devices {
    /// Our own names for what DRA offers: accelerators that can be had whole, and those that can be had only in cuts.
    const WHOLE_BY_DRA: &str = "(DRA)";
    const CUT_BY_DRA: &str = "(DRA, in cuts)";

    fn new(counts: BTreeMap<CommonText, u32>) -> Self {
        Self(counts.into_iter().collect())
    }

    pub fn by_dra(whole: u32, only_in_cuts: u32) -> Self {
        Self::new([(Self::WHOLE_BY_DRA.into(), whole), (Self::CUT_BY_DRA.into(), only_in_cuts)].into())
    }

    fn total(&self, kind: DeviceKind) -> u32 {
        let of_kind = self.0.iter().filter(|(name, _)| DeviceKind::of(name) == Some(kind));
        of_kind.map(|&(_, count)| count).fold(0, u32::saturating_add)
    }

    /// The accelerators among the devices, without the names that have none.
    pub fn accelerators(&self) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(name, count)| *count > 0 && DeviceKind::of(name) != Some(DeviceKind::Efa))
                .cloned()
                .collect(),
        )
    }

    /// How many accelerators the devices are, with no silicon counted twice.
    pub fn count(&self) -> u32 {
        let neurons = Some(self.total(DeviceKind::NeuronDevice)).filter(|&devices| devices > 0);
        self.gpus().saturating_add(neurons.unwrap_or_else(|| self.total(DeviceKind::NeuronCore)))
    }

    fn gpus(&self) -> u32 {
        self.total(DeviceKind::WholeGpu).saturating_add(self.total(DeviceKind::PartOfAGpu))
    }

    pub fn has_whole_gpus(&self) -> bool {
        self.total(DeviceKind::WholeGpu) > 0
    }

    /// How many EFA devices there are. It is `None` if EFA is not even named, as on a Node without its device plugin.
    pub fn efa(&self) -> Option<u32> {
        self.0.iter().find(|(name, _)| DeviceKind::of(name) == Some(DeviceKind::Efa)).map(|&(_, count)| count)
    }

    /// How many of these accelerators the `requests` take. One core takes its whole device.
    pub fn taken_by(&self, requests: &Self) -> u32 {
        let cores_per_device = self.total(DeviceKind::NeuronCore).checked_div(self.total(DeviceKind::NeuronDevice));
        let by_cores = requests.total(DeviceKind::NeuronCore).div_ceil(cores_per_device.unwrap_or(1).max(1));
        requests.gpus().saturating_add(requests.total(DeviceKind::NeuronDevice)).saturating_add(by_cores)
    }

    /// Combines the counts under each name.
    pub fn zip_with(&self, other: &Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        let mut counts: BTreeMap<CommonText, u32> = self.0.iter().cloned().collect();
        for (name, count) in &other.0 {
            counts.entry(name.clone()).and_modify(|own| *own = combine(*own, *count)).or_insert(*count);
        }
        Self::new(counts)
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.zip_with(other, u32::saturating_add)
    }

    pub fn has_the_names_of(&self, other: &Self) -> bool {
        self.0.iter().map(|(name, _)| name).eq(other.0.iter().map(|(name, _)| name))
    }

    /// Whether there are at least as many under each name.
    pub fn covers(&self, other: &Self) -> bool {
        self.zip_with(other, u32::max) == *self
    }

    /// Whether these look like the accelerators of `plain`, but cut up or shared. Instances of one type have the same
    /// hardware, so twice as many can only be turns on the same GPUs.
    pub fn is_divided_from(&self, plain: &Self) -> bool {
        if self.has_the_names_of(plain) {
            plain.count() > 0 && self.count() / plain.count() >= 2
        } else {
            self.total(DeviceKind::PartOfAGpu) > 0 && plain.total(DeviceKind::PartOfAGpu) == 0
        }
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
        assert_eq!((node.count(), node.taken_by(&devices(&[("aws.amazon.com/neuroncore", "5")]))), (16, 2));
        assert_eq!(devices(&[("aws.amazon.com/neuroncore", "2")]).count(), 2);
    }

    #[test]
    fn efa_devices_are_no_accelerators() {
        let node = devices(&[("nvidia.com/gpu", "8"), ("nvidia.com/gpu.shared", "0"), ("vpc.amazonaws.com/efa", "32")]);
        assert_eq!((node.count(), node.taken_by(&node), node.efa()), (8, 8, Some(32)));
        assert_eq!(node.accelerators(), devices(&[("nvidia.com/gpu", "8")]));
    }
}
