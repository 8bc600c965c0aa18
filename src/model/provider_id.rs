//! `spec.providerID`, in every form that kubelets and installers write.

use std::str::FromStr;

use super::ids::{InstanceId, Zone};

/// The kind of machine that a Node's `spec.providerID` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProviderId {
    /// An EC2 instance.
    Ec2 {
        /// The instance's zone, which some installers leave out.
        zone: Option<Zone>,
        /// The instance's ID.
        instance: InstanceId,
    },
    /// A Fargate pod, which has no instance.
    Fargate,
    /// The instance is in SageMaker's own account, where we cannot look it up.
    HyperPod {
        /// The ID of SageMaker's instance.
        instance: InstanceId,
    },
    /// A machine of another provider than AWS.
    OtherScheme,
}

/// The error for a providerID that is meant for AWS and names no instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.providerID does not end in an EC2 instance ID")]
pub struct InvalidProviderId;

impl ProviderId {
    /// The providerID that we give a Node which has none.
    pub fn canonical(zone: &Zone, instance: &InstanceId) -> String {
        format!("aws:///{zone}/{instance}")
    }
}

impl FromStr for ProviderId {
    type Err = InvalidProviderId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, path) = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("aws") => rest.split_once('/').unwrap_or((rest, "")),
            Some(_) => return Ok(Self::OtherScheme),
            None => ("", text.trim()),
        };
        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        let last = segments.next_back().ok_or(InvalidProviderId)?;
        if last.starts_with("fargate-") {
            return Ok(Self::Fargate);
        }
        if path.contains("/sagemaker/cluster/") {
            let instance = last.rfind("-i-").and_then(|at| InstanceId::parse(&last[at + 1..]));
            return Ok(Self::HyperPod { instance: instance.ok_or(InvalidProviderId)? });
        }
        let zone = segments.next().or((!host.is_empty()).then_some(host)).map(Zone::from);
        Ok(Self::Ec2 { zone, instance: InstanceId::parse(last).ok_or(InvalidProviderId)? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ec2(zone: Option<&str>, instance: &str) -> Result<ProviderId, InvalidProviderId> {
        Ok(ProviderId::Ec2 { zone: zone.map(Zone::from), instance: instance.into() })
    }

    #[test]
    fn every_form_in_the_field_is_understood() {
        for (text, expected) in [
            ("aws:///us-east-1a/i-0abc", ec2(Some("us-east-1a"), "i-0abc")),
            ("aws://us-east-1a/i-0abc", ec2(Some("us-east-1a"), "i-0abc")),
            ("AWS:///us-east-1a/i-0abc/\n", ec2(Some("us-east-1a"), "i-0abc")),
            ("aws:////i-0abc", ec2(None, "i-0abc")),
            ("aws:///i-0abc", ec2(None, "i-0abc")),
            ("i-0abc", ec2(None, "i-0abc")),
            ("aws:///us-east-1a/x/fargate-ip-10-0-1-2.ec2.internal", Ok(ProviderId::Fargate)),
            (
                "aws:///usw2-az2/sagemaker/cluster/hyperpod-a1b2-i-0abc",
                Ok(ProviderId::HyperPod { instance: "i-0abc".into() }),
            ),
            ("other://x/i-0abc", Ok(ProviderId::OtherScheme)),
            ("aws://i-0abc", Err(InvalidProviderId)),
            ("aws:///us-east-1a/", Err(InvalidProviderId)),
            ("aws:///z/vol-1", Err(InvalidProviderId)),
            ("aws:///z/i-*", Err(InvalidProviderId)),
        ] {
            assert_eq!(text.parse(), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_we_write_reads_back(zone in "[a-z]{2}-[a-z]{4,9}-[1-9][a-f]", id in "i-[0-9a-f]{8,17}") {
            let text = ProviderId::canonical(&zone.as_str().into(), &id.as_str().into());
            prop_assert_eq!(text.parse(), ec2(Some(&zone), &id));
        }

        #[test]
        fn no_text_yields_an_id_with_a_wildcard(text in "(aws://)?[/a-zé*?-]{0,8}/i-[0-9a*?é]{0,4}") {
            if let Ok(ProviderId::Ec2 { instance, .. }) = text.parse() {
                prop_assert!(!instance.contains(['*', '?']) && text.contains(&*instance));
            }
        }
    }
}
