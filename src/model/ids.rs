//! Names that must not be mistaken for one another. Each text is kept once, however many objects have it.
//!
//! The text is boxed so that a name is one word wide. A Node's name is a key in a dozen maps.

use std::fmt;

use internment::ArcIntern;
use sha2::{Digest, Sha256};

/// A number that is the same for the same `parts` in every process and every release.
pub fn digest(parts: &[&str]) -> u64 {
    Sha256::digest(parts.join("\n")).iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// A new UUID, from the generator that every other random choice comes from.
pub fn random_uuid() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid()
}

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub struct $name(ArcIntern<Box<str>>);

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(ArcIntern::from_ref(text))
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

names! {
    /// Any other text that many objects have, such as a label's value or a taint's key.
    CommonText;
    NodeName;
    /// Tells an object from an earlier one of the same name.
    Uid;
    InstanceId;
    InstanceType;
    InterfaceId;
    RouteTableId;
    VpcId;
    SubnetId;
    SecurityGroupId;
    BalancerName;
    TargetGroupName;
    /// The ARN of a Network Load Balancer, a listener or a target group.
    Arn;
    ReservationId;
    /// A Capacity Block.
    BlockId;
    /// The `<ID>` of the tag `kubernetes.io/cluster/<ID>`.
    ClusterId;
    Region;
    /// The name of a `[Site]` in the cloud config, or `home`.
    SiteName;
    /// The name of an Availability Zone, such as `us-west-2a`.
    Zone;
}

impl PartialEq<&str> for CommonText {
    fn eq(&self, text: &&str) -> bool {
        &**self == *text
    }
}

impl From<String> for CommonText {
    fn from(text: String) -> Self {
        Self(ArcIntern::new(text.into()))
    }
}

impl InstanceId {
    /// Accepts only letters and digits after `i-`: IDs go into EC2 filters, where `*` and `?` are wildcards.
    pub fn parse(text: &str) -> Option<Self> {
        let suffix = text.strip_prefix("i-")?;
        let plain = (1..=62).contains(&suffix.len()) && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric());
        plain.then(|| text.into())
    }
}

impl Zone {
    /// The leading `letters-…-digits`, so that Local and Wavelength Zones such as `us-west-2-lax-1a` work too.
    pub fn region(&self) -> Option<Region> {
        let (words, rest) = self.split_at(self.find(|c: char| c.is_ascii_digit())?);
        let stem = words.strip_suffix('-')?;
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphabetic());
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        (stem.contains('-') && stem.split('-').all(is_word))
            .then(|| self[..words.len() + digits].to_ascii_lowercase().as_str().into())
    }
}

impl Region {
    /// The AWS region that a label's value names. People also put the names of their own sites in that label.
    pub fn from_label(value: &str) -> Option<Self> {
        const AREAS: [&str; 11] = ["af", "ap", "ca", "cn", "eu", "eusc", "il", "me", "mx", "sa", "us"];
        Zone::from(value).region().filter(|region| region.split('-').next().is_some_and(|area| AREAS.contains(&area)))
    }
}

impl ClusterId {
    pub const TAG_PREFIX: &str = "kubernetes.io/cluster/";
    /// The older form, whose value is the ID.
    pub const LEGACY_TAG: &str = "KubernetesCluster";

    /// The cluster that an EC2 tag names, if it names one.
    pub fn from_tag(key: &str, value: &str) -> Option<Self> {
        let id = if key == Self::LEGACY_TAG { value } else { key.strip_prefix(Self::TAG_PREFIX)? };
        (!id.is_empty()).then(|| id.into())
    }

    pub fn tag(&self) -> String {
        format!("{}{self}", Self::TAG_PREFIX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_the_start_of_the_sha_256() {
        assert_eq!(digest(&["abc"]), 0xba78_16bf_8f01_cfea);
    }

    #[test]
    fn a_zone_of_any_kind_gives_its_region() {
        for (zone, region) in [
            ("us-west-2a", Some("us-west-2")),
            ("us-west-2-lax-1a", Some("us-west-2")),
            ("us-east-1-wl1-bos-wlz-1", Some("us-east-1")),
            ("us-gov-west-1b", Some("us-gov-west-1")),
            ("eusc-de-east-1a", Some("eusc-de-east-1")),
            ("US-WEST-2A", Some("us-west-2")),
            ("usw2-az1", None),
            ("zone-1", None),
            ("", None),
        ] {
            assert_eq!(Zone::from(zone).region().as_deref(), region, "{zone}");
        }
    }
}
