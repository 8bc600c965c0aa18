//! The annotations that we read. `docs/reference/annotations.md` is made from [`Key`].

use std::collections::BTreeMap;

use strum::{EnumProperty, IntoEnumIterator};

use super::{Refusal, refuse};
use crate::{
    load_balancer::model::{BalancerKind, Pairs, service::ANNOTATION_PREFIX},
    model::ids::SecurityGroupId,
    text,
};

/// A key of AWS's own Load Balancer Controller, whose value `ip` gets a warning of its own.
pub const TARGET_TYPE: &str = "nlb-target-type";

/// The annotations that a Service can have, each by what follows [`ANNOTATION_PREFIX`] in its key. The manual's table
/// is made from the comments on them.
#[derive(
    Clone, Copy, Debug, strum::Display, strum::EnumString, strum::EnumIter, strum::EnumMessage, strum::EnumProperty,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Key {
    /// `nlb` makes a Network Load Balancer. `external` and `nlb-ip` leave the Service to another controller. Anything
    /// else, `NLB` too, makes a Classic one. The kind cannot change later.
    #[strum(props(kind = "both", allowed = "any text"))]
    Type,
    /// Any value but an empty one or exactly `false` makes the load balancer internal. It cannot change later.
    #[strum(props(kind = "both", allowed = "any text"))]
    Internal,
    /// `internal` makes the load balancer internal, whatever the key `internal` says. It cannot change later.
    #[strum(props(kind = "both", allowed = "internal or internet-facing"))]
    Scheme,
    /// Read as `service.beta.kubernetes.io/load-balancer-source-ranges`, which is the one key without `aws-`.
    #[strum(props(kind = "both", allowed = "a list of CIDRs"))]
    SourceRanges,
    /// `dualstack` lets clients connect over IPv6 too. Without the key, `ipFamilyPolicy: RequireDualStack` does so, and
    /// a load balancer that is dual-stack stays so.
    #[strum(props(kind = "Network", allowed = "ipv4 or dualstack"))]
    IpAddressType,
    /// The subnets to use, in place of discovered ones. Those of a Network Load Balancer cannot change later.
    #[strum(props(kind = "both", allowed = "a list of subnet IDs or Name tags"))]
    Subnets,
    /// Elastic IPs, in the order of `subnets`, or else of the zones' names. They cannot change later.
    #[strum(props(kind = "Network", allowed = "one allocation ID for each subnet"))]
    EipAllocations,
    /// Private addresses, in the order of `subnets`, or else of the zones' names. They cannot change later.
    #[strum(serialize = "private-ipv4-addresses", props(kind = "Network", allowed = "one address for each subnet"))]
    PrivateIpv4Addresses,
    /// Attached in place of the load balancer's own group, and never edited. They must admit no more than the source
    /// ranges do. A Network Load Balancer takes them only with `NLBSecurityGroupMode = Managed`.
    #[strum(props(kind = "both", allowed = "a list of security group IDs"))]
    SecurityGroups,
    /// Attached beside the other groups, and never edited. They must admit no more than the source ranges do.
    #[strum(props(kind = "Classic", allowed = "a list of security group IDs"))]
    ExtraSecurityGroups,
    /// More tags for all that is made for the Service. Tags are added and overwritten, but never removed.
    #[strum(props(kind = "both", allowed = "a list of key=value"))]
    AdditionalResourceTags,
    /// Only Nodes with all these labels are targets. A key alone matches any value.
    #[strum(props(kind = "both", allowed = "a list of key=value"))]
    TargetNodeLabels,
    /// The load balancer ends TLS with this certificate.
    #[strum(props(kind = "both", allowed = "an ACM or IAM certificate's ARN"))]
    SslCert,
    /// The ports that get TLS, which are all by default. Put no space after a comma.
    #[strum(props(kind = "both", allowed = "a list of port numbers or names, or *"))]
    SslPorts,
    /// The TLS versions and ciphers. Removing the annotation changes nothing.
    #[strum(props(kind = "both", allowed = "the name of one of AWS's security policies"))]
    SslNegotiationPolicy,
    /// What the pods speak, which is `tcp` by default. To a Network Load Balancer only `ssl` makes a difference.
    #[strum(props(kind = "both", allowed = "http, https, ssl or tcp"))]
    BackendProtocol,
    /// Sends the PROXY protocol's version 1 header on every port.
    #[strum(props(kind = "Classic", allowed = "*"))]
    ProxyProtocol,
    /// Set on every target group. Removing one changes nothing, and other attributes are left alone.
    #[strum(props(
        kind = "Network",
        allowed = "a list of preserve_client_ip.enabled or proxy_protocol_v2.enabled, each =true or =false"
    ))]
    TargetGroupAttributes,
    /// Spreads traffic over the targets of all zones. It is off by default.
    #[strum(props(kind = "both", allowed = "true or false"))]
    CrossZoneLoadBalancingEnabled,
    /// Writes access logs to S3. It is off by default.
    #[strum(props(kind = "both", allowed = "true or false"))]
    AccessLogEnabled,
    /// The bucket for the access logs.
    #[strum(serialize = "access-log-s3-bucket-name", props(kind = "both", allowed = "any text"))]
    AccessLogBucket,
    /// The prefix within the bucket.
    #[strum(serialize = "access-log-s3-bucket-prefix", props(kind = "both", allowed = "any text"))]
    AccessLogPrefix,
    /// How often logs are written. AWS's default is 60.
    #[strum(props(kind = "Classic", allowed = "5 or 60 minutes"))]
    AccessLogEmitInterval,
    /// Lets the connections of a Node that leaves run on. It is off by default.
    #[strum(props(kind = "Classic", allowed = "true or false"))]
    ConnectionDrainingEnabled,
    /// For how long draining connections may run on. AWS's default is 300.
    #[strum(props(kind = "Classic", allowed = "a number of seconds"))]
    ConnectionDrainingTimeout,
    /// When an idle connection is closed. The default is 60.
    #[strum(props(kind = "Classic", allowed = "a number of seconds"))]
    ConnectionIdleTimeout,
    /// The protocol of the health check.
    #[strum(props(kind = "both", allowed = "TCP, HTTP or HTTPS, or on a Classic Load Balancer also SSL"))]
    HealthcheckProtocol,
    /// The port on the Nodes that is checked.
    #[strum(props(kind = "both", allowed = "a port number or traffic-port"))]
    HealthcheckPort,
    /// The path that an HTTP or HTTPS check asks for.
    #[strum(props(kind = "both", allowed = "any text"))]
    HealthcheckPath,
    /// The time between checks.
    #[strum(props(kind = "both", allowed = "5 to 300 seconds"))]
    HealthcheckInterval,
    /// How long a check may take. A Network Load Balancer gets it only where AWS's own timeout would not fit the
    /// interval.
    #[strum(props(kind = "both", allowed = "2 to 60 seconds"))]
    HealthcheckTimeout,
    /// How many checks in a row a Node must pass to get traffic.
    #[strum(props(kind = "both", allowed = "2 to 10"))]
    HealthcheckHealthyThreshold,
    /// How many checks in a row a Node must fail to get none.
    #[strum(props(kind = "both", allowed = "2 to 10"))]
    HealthcheckUnhealthyThreshold,
}

/// The annotations of one Service.
#[derive(Clone, Copy)]
pub struct Annotations<'a>(pub &'a BTreeMap<String, String>);

impl<'a> Annotations<'a> {
    /// The value, even if it is empty.
    pub fn raw(self, key: Key) -> Option<&'a str> {
        self.0.get(&format!("{ANNOTATION_PREFIX}{key}")).map(String::as_str)
    }

    pub fn text(self, key: Key) -> Option<&'a str> {
        self.raw(key).filter(|value| !value.is_empty())
    }

    /// The refusal of a bad value. It names the key, the value and what is allowed.
    pub fn invalid(self, key: Key) -> Refusal {
        let value = format!("{:.200}", self.raw(key).unwrap_or_default());
        let allowed = key.get_str("allowed").unwrap_or_default();
        Refusal(format!("The annotation {ANNOTATION_PREFIX}{key} is {value:?}. Use {allowed}."))
    }

    /// Refuses a key whose mere presence is an error on this kind of load balancer.
    pub fn forbid(self, key: Key, kind: BalancerKind) -> Result<(), Refusal> {
        match self.raw(key) {
            Some(value) => refuse(format!(
                "The annotation {ANNOTATION_PREFIX}{key} is {:?}, but a {kind} does not support it. Remove it.",
                format!("{value:.200}")
            )),
            None => Ok(()),
        }
    }

    /// Parses the value, if the key is there. An empty value goes to `parse` too.
    pub fn parse<T>(self, key: Key, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, Refusal> {
        self.raw(key).map(|value| parse(value.trim()).ok_or_else(|| self.invalid(key))).transpose()
    }

    pub fn is_on(self, key: Key) -> Result<bool, Refusal> {
        let Some(value) = self.text(key) else { return Ok(false) };
        text::boolean(value.trim()).ok_or_else(|| self.invalid(key))
    }

    pub fn number(self, key: Key) -> Result<Option<i32>, Refusal> {
        if self.text(key).is_none() {
            return Ok(None);
        }
        self.parse(key, |value| value.parse().ok())
    }

    pub fn list(self, key: Key) -> Vec<&'a str> {
        self.raw(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    pub fn groups(self, key: Key) -> Vec<SecurityGroupId> {
        self.list(key).into_iter().map(SecurityGroupId::from).collect()
    }

    /// Reads a map of `k=v`, `k=` or `k`. As in the Go CCM, a value ends at a second `=`.
    pub fn map(self, key: Key) -> Pairs {
        let pair = |item: &str| {
            let mut parts = item.split('=');
            let key = parts.next().filter(|key| !key.is_empty())?;
            Some((key.to_owned(), parts.next().unwrap_or_default().to_owned()))
        };
        self.list(key).into_iter().filter_map(pair).collect()
    }

    /// The keys under our prefix that mean nothing to us, each with the known key that is most like it.
    pub fn unknown_keys(self) -> impl Iterator<Item = (&'a str, Key)> {
        let suffixes = self.0.keys().filter_map(|key| key.strip_prefix(ANNOTATION_PREFIX));
        let unknown = suffixes.filter(|suffix| suffix.parse::<Key>().is_err() && *suffix != TARGET_TYPE);
        unknown.filter_map(|suffix| {
            Some((suffix, Key::iter().min_by_key(|key| strsim::levenshtein(suffix, &key.to_string()))?))
        })
    }
}

#[cfg(test)]
mod tests {
    use strum::EnumMessage;

    use super::*;

    #[test]
    fn the_annotation_reference_is_made_from_the_code() {
        let mut text = String::from("| Key | Kind | Value | Meaning |\n|---|---|---|---|\n");
        for key in Key::iter() {
            let [kind, allowed] = ["kind", "allowed"].map(|name| key.get_str(name).unwrap().replace('*', "\\*"));
            text += &format!(
                "| `{key}` | {kind} | {allowed} | {} |\n",
                key.get_documentation().unwrap().trim().replace('\n', " ")
            );
        }
        crate::testing::assert_generated("docs/reference/annotations.md", &(text + "\n"));
    }
}
