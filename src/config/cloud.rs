//! The meaning of the Go CCM's cloud config file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use anyhow::Context;
use url::Url;

use super::{
    gcfg::{self, Entry, LineError},
    keys::{Keys, Role, Sourced, account, invalid, region, resource_id},
    sites::{self, SiteConfig},
};
use crate::{
    load_balancer::spec::policy::BalancerPolicy,
    model::{
        allowlist::Allowlist,
        family::Family,
        ids::{ClusterId, Region, RouteTableId, VpcId, Zone},
    },
    text,
};

const MAX_MIB: u64 = 1;
/// How many unknown keys get a warning of their own.
const MAX_WARNINGS: usize = 20;

const GLOBAL_KEYS: [&str; 17] = [
    "Region",
    "Zone",
    "VPC",
    "KubernetesClusterID",
    "KubernetesClusterTag",
    "RoleARN",
    "SourceARN",
    "NodeIPFamilies",
    "SupportedTopologyInstanceTypePattern",
    "RouteTableID",
    // Only load balancers use the rest.
    "SubnetID",
    "DisableSecurityGroupIngress",
    "ElbSecurityGroup",
    "NLBSecurityGroupMode",
    "ClusterServiceLoadBalancerHealthProbeMode",
    "ClusterServiceSharedLoadBalancerHealthProbePort",
    "ClusterServiceSharedLoadBalancerHealthProbePath",
];
const OVERRIDE_KEYS: [&str; 6] = ["Service", "Region", "URL", "SigningRegion", "SigningName", "SigningMethod"];

/// What the cloud config file says. Every key is optional.
#[derive(Clone, Debug, Default)]
pub struct CloudConfig {
    /// The home site's region, from `Zone` or `Region`.
    pub region: Option<Sourced<Region>>,
    /// The ID in the cluster's tag.
    pub cluster_id: Option<Sourced<ClusterId>>,
    /// Whether `KubernetesClusterTag` gave the cluster's ID.
    pub uses_legacy_tag: bool,
    /// The home site's VPC.
    pub vpc: Option<Sourced<VpcId>>,
    /// The role to assume in the home site.
    pub role: Option<Sourced<Role>>,
    /// The IP families of the Nodes' addresses, in their order.
    pub families: Vec<Family>,
    /// The instance types that wait at the gate.
    pub allowlist: Option<Sourced<Allowlist>>,
    /// The one route table to use.
    pub route_table: Option<RouteTableId>,
    /// The keys for load balancers, or `None` without a file. An error matters only if load balancers are on.
    pub balancers: Option<Result<BalancerPolicy, LineError>>,
    /// The `[ServiceOverride]` sections.
    pub overrides: Vec<ServiceOverride>,
    /// The `[Site]` sections.
    pub sites: Vec<SiteConfig>,
    /// What is odd about the file, such as an unknown key.
    pub warnings: Vec<String>,
    /// The values that a further `[Global]` section replaces. Files are joined like that on purpose, so this is no
    /// warning.
    pub remarks: Vec<String>,
}

/// A `[ServiceOverride]` section: another endpoint for one AWS service in one region.
#[derive(Clone, Debug)]
pub struct ServiceOverride {
    /// The service's name, in lower case.
    pub service: String,
    pub region: Region,
    pub url: String,
    pub signing_region: Region,
    pub signing_name: Option<String>,
}

impl CloudConfig {
    /// Reads the file. An error names the flag and the path.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || anyhow::Ok(Self::parse(&text::read_bytes(path, MAX_MIB)?)?);
        read().with_context(|| format!("--cloud-config {}", path.display()))
    }

    /// Reads a file's content.
    pub fn parse(bytes: &[u8]) -> Result<Self, LineError> {
        let mut config = Self::default();
        let mut global = Keys::default();
        let mut overrides: BTreeMap<Option<Arc<str>>, Keys> = BTreeMap::new();
        let mut site_keys: BTreeMap<Option<Arc<str>>, Keys> = BTreeMap::new();
        let document = gcfg::parse(bytes)?;
        for entry in &document.entries {
            let section = &entry.section;
            let (keys, known): (_, &[_]) = match (&*section.name.to_ascii_lowercase(), section.subsection.clone()) {
                ("global", None) => (&mut global, &GLOBAL_KEYS),
                ("serviceoverride", name) => (overrides.entry(name).or_default(), &OVERRIDE_KEYS),
                ("site", name) => (site_keys.entry(name).or_default(), &sites::KEYS),
                _ => {
                    config.warn(entry, || "is not in [Global], a [Site] or a [ServiceOverride], and is ignored".into());
                    continue;
                }
            };
            match known.iter().find(|key| key.eq_ignore_ascii_case(&entry.key)) {
                Some(&"NodeIPFamilies") => config.add_families(entry)?,
                Some(key) => {
                    if let Some(earlier) = keys.0.insert(key, entry) {
                        config.check_repeated(earlier, entry)?;
                    }
                }
                None => config.warn(entry, || format!("is unknown, and is ignored{}", suggestion(&entry.key, known))),
            }
        }
        config.take_global(&global)?;
        let mut seen = BTreeSet::new();
        for section in document
            .sections
            .iter()
            .filter(|section| section.name.eq_ignore_ascii_case("Site") && seen.insert(&section.subsection))
        {
            config.sites.push(SiteConfig::new(section, &site_keys.remove(&section.subsection).unwrap_or_default())?);
        }
        config.check_sites(config.region.as_ref().map(|region| &region.value))?;

        let mut taken = BTreeMap::new();
        for keys in overrides.values().filter(|keys| !keys.0.is_empty()) {
            let found = ServiceOverride::new(keys)?;
            if let Some(line) = taken.insert((found.service.clone(), found.region.clone()), keys.line()) {
                let message =
                    format!("ServiceOverride: the one on line {line} has the same Service and Region; remove one");
                return Err(LineError { line: keys.line(), message });
            }
            config.overrides.push(found);
        }
        Ok(config)
    }

    /// Checks that no two sites share an account and a region. If the home site's region is not configured, this is to
    /// be repeated once it is known.
    pub fn check_sites(&self, home_region: Option<&Region>) -> Result<(), LineError> {
        sites::check_distinct(&self.sites, home_region, self.role.as_ref().map(|role| &role.value))
    }

    /// The override for a service in a region, if there is one.
    pub fn service(&self, name: &str, region: &Region) -> Option<&ServiceOverride> {
        self.overrides.iter().find(|found| found.service.eq_ignore_ascii_case(name) && found.region == *region)
    }

    /// The override for the metadata service. It applies whatever its region, since the region may have to come from
    /// there.
    pub fn metadata_service(&self) -> Option<&ServiceOverride> {
        self.overrides.iter().find(|found| found.service == "ec2imds")
    }

    fn warn(&mut self, entry: &Entry, what: impl FnOnce() -> String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(format!("cloud config line {}: {:.60} {}", entry.line, entry.key, what()));
        }
    }

    /// Reports a key that has two values, as a copied section or a header that was commented out leaves behind.
    fn check_repeated(&mut self, earlier: &Entry, entry: &Entry) -> Result<(), LineError> {
        if earlier.value == entry.value {
            return Ok(());
        }
        if entry.section.name.eq_ignore_ascii_case("Site") {
            return Err(sites::repeated_key(earlier, entry));
        }
        let what = format!("replaces the value on line {}", earlier.line);
        if earlier.section == entry.section {
            self.warn(entry, || format!("{what}; is a section's header missing?"));
        } else if self.remarks.len() < MAX_WARNINGS {
            self.remarks.push(format!("cloud config line {}: {} {what}", entry.line, entry.key));
        }
        Ok(())
    }

    fn add_families(&mut self, entry: &Entry) -> Result<(), LineError> {
        let Some(value) = &entry.value else {
            self.families.clear();
            return Ok(());
        };
        for word in value.split([',', ' ', '\t']).filter(|word| !word.is_empty()) {
            let family = word.parse().map_err(|_| invalid(entry, "use ipv4 or ipv6"))?;
            if !self.families.contains(&family) {
                self.families.push(family);
            }
        }
        Ok(())
    }

    fn take_global(&mut self, keys: &Keys) -> Result<(), LineError> {
        let of_zone = keys.get("Zone", |zone| Zone::from(zone).region().ok_or("use a zone name such as us-west-2a"))?;
        self.region = of_zone.or(keys.get("Region", region)?);
        self.vpc = keys.get("VPC", resource_id)?;
        self.route_table = keys.get("RouteTableID", resource_id)?.map(|table| table.value);
        self.balancers = Some(super::balancer_keys::policy(keys));
        self.allowlist = keys.get("SupportedTopologyInstanceTypePattern", str::parse::<Allowlist>)?;

        self.cluster_id = keys.get("KubernetesClusterID", cluster_id)?;
        let legacy = keys.get("KubernetesClusterTag", |tag| match &self.cluster_id {
            Some(id) if *id.value != *tag => Err("it differs from KubernetesClusterID; remove one"),
            _ => cluster_id(tag),
        })?;
        self.uses_legacy_tag = legacy.is_some();
        self.cluster_id = self.cluster_id.take().or(legacy);

        let source_arn = keys.get("SourceARN", |arn| account(arn).map(|_| arn.to_owned()))?.map(|arn| arn.value);
        self.role = keys.get("RoleARN", |arn| {
            account(arn).map(|account| Role { arn: arn.into(), account: account.into(), source_arn })
        })?;
        Ok(())
    }
}

impl ServiceOverride {
    fn new(keys: &Keys<'_>) -> Result<Self, LineError> {
        let url = |text: &str| match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url.as_str().trim_end_matches('/').to_owned()),
            _ => Err("use a URL that starts with https:// or http://"),
        };
        let name = |text: &str| Ok::<_, &str>(text.to_ascii_lowercase());
        Ok(Self {
            service: require(keys, "Service", name)?,
            region: require(keys, "Region", region)?,
            url: require(keys, "URL", url)?,
            signing_region: require(keys, "SigningRegion", region)?,
            signing_name: keys.get("SigningName", name)?.map(|name| name.value),
        })
    }
}

fn require<T>(keys: &Keys<'_>, key: &str, parse: fn(&str) -> Result<T, &'static str>) -> Result<T, LineError> {
    let missing = || LineError { line: keys.line(), message: format!("ServiceOverride: {key} is missing; add it") };
    keys.get(key, parse)?.map(|found| found.value).ok_or_else(missing)
}

fn suggestion(key: &str, known: &[&str]) -> String {
    let key = format!("{key:.60}").to_lowercase();
    let nearest = known.iter().map(|known| (strsim::damerau_levenshtein(&key, &known.to_lowercase()), known)).min();
    nearest.filter(|&(distance, _)| distance <= 2).map(|(_, key)| format!("; did you mean {key}?")).unwrap_or_default()
}

fn cluster_id(text: &str) -> Result<ClusterId, &'static str> {
    let fits_a_tag = text.chars().all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c));
    if fits_a_tag {
        Ok(text.into())
    } else {
        Err("use the NAME of the instances' tag kubernetes.io/cluster/NAME, with no single quotes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<CloudConfig, String> {
        CloudConfig::parse(text.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn the_sample_is_valid_with_every_setting_switched_on() {
        let sample = include_str!("../../config/cloud.conf");
        assert_eq!(parse(sample).unwrap().region.unwrap().value, "us-west-2".into());
        let config = parse(&sample.replace("\n; ", "\n")).unwrap();
        assert_eq!(config.warnings, [""; 0]);
        assert_eq!(config.allowlist.unwrap().value.pattern(), Allowlist::DEFAULT);
        assert_eq!(config.role.unwrap().value.account, "111122223333");
        assert_eq!(config.families, [Family::Ipv4, Family::Ipv6]);
        assert_eq!(config.overrides[0].service, "ec2");
    }

    #[test]
    fn the_zone_wins_and_the_last_value_counts() {
        let config = parse("[global]\nzone=eu-west-1a\nRegion=us-east-1\n[GLOBAL]\nZONE=us-west-2-lax-1a").unwrap();
        let region = config.region.unwrap();
        assert_eq!((&*region.value, &*region.source), ("us-west-2", "Zone on line 5 of the cloud config"));
    }

    #[test]
    fn a_replaced_value_is_reported_with_both_lines() {
        let config = parse("[Global]\nVPC=vpc-1\nVPC=vpc-1\n;[Site \"a\"]\nVPC=vpc-2\n[Global]\nVPC=vpc-3").unwrap();
        assert_eq!(
            config.warnings,
            ["cloud config line 5: VPC replaces the value on line 3; is a section's header missing?"]
        );
        assert_eq!(config.remarks, ["cloud config line 7: VPC replaces the value on line 5"]);
        assert_eq!(config.vpc.unwrap().value, "vpc-3".into());
    }

    #[test]
    fn families_accumulate_without_repeats_until_a_bare_key_clears_them() {
        let text = "[Global]\nNodeIPFamilies=ipv4\nNodeIPFamilies\nNodeIPFamilies=IPv6, ipv4\nNodeIPFamilies=ipv6";
        assert_eq!(parse(text).unwrap().families, [Family::Ipv6, Family::Ipv4]);
    }

    #[test]
    fn what_is_ignored_gets_a_warning() {
        assert_eq!(
            parse("[Global]\nrole-arn = x\nElbSecurityGroup = sg-1\n[Globals]\nVPC = vpc-1").unwrap().warnings,
            [
                "cloud config line 2: role-arn is unknown, and is ignored; did you mean RoleARN?",
                "cloud config line 5: VPC is not in [Global], a [Site] or a [ServiceOverride], and is ignored",
            ]
        );
    }

    #[test]
    fn a_bad_value_is_one_line_naming_the_key_and_line() {
        let twice = "[ServiceOverride \"N\"]\nService=ec2\nRegion=r\nURL=http://a\nSigningRegion=r\n";
        for (text, expected) in [
            (
                "SupportedTopologyInstanceTypePattern = ^(p5",
                "line 2: SupportedTopologyInstanceTypePattern = \"^(p5\": not a",
            ),
            ("NodeIPFamilies = ipv5", "line 2: NodeIPFamilies"),
            ("Region", "line 2: Region"),
            ("Region = us-west-2a", "line 2: Region"),
            ("Region = “us-west-2”", "line 2: Region"),
            ("KubernetesClusterID = 'a'", "line 2: KubernetesClusterID"),
            ("RoleARN = my-role", "line 2: RoleARN"),
            ("KubernetesClusterID = a\nKubernetesClusterTag = b", "line 3: KubernetesClusterTag"),
            ("[ServiceOverride \"1\"]\nService = EC2\nRegion = r", "line 2: ServiceOverride: URL is missing"),
            (&(twice.replace('N', "1") + &twice.replace('N', "2")), "line 7: ServiceOverride: the one on line 2"),
        ] {
            let error = parse(&format!("[Global]\n{text}")).unwrap_err();
            assert!(error.starts_with(expected) && !error.contains('\n'), "{text:?} gave {error}");
        }
    }
}
