//! The proxy variables, read by the rules of Go programs such as kubectl and the Go CCM.
//!
//! kube and the AWS SDK each have other rules, so neither is left to read the variables.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// Which requests go through which proxy, according to the environment.
#[derive(Clone, Debug, Default)]
pub struct ProxyRules {
    http: Option<String>,
    https: Option<String>,
    exemptions: Vec<Exemption>,
}

/// The error for a proxy's address that is no URL. The address is not shown, because it may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the proxy's address is no URL; give HTTPS_PROXY, HTTP_PROXY or proxy-url as http://HOST:PORT")]
pub struct InvalidProxy;

/// One entry of `NO_PROXY`.
#[derive(Clone, Debug)]
struct Exemption {
    hosts: ExemptHosts,
    /// The port that is exempt. `None` stands for every port.
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum ExemptHosts {
    All,
    Network(IpNet),
    DomainAndSubdomains(String),
    SubdomainsOf(String),
}

impl ProxyRules {
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Reads the rules for AWS. Like the AWS SDK for Rust it also takes `ALL_PROXY`, if that names a kind of proxy that
    /// the SDK can use.
    pub fn from_env_for_aws() -> Self {
        let rules = Self::from_env();
        let fallback = variable("ALL_PROXY", &|name| std::env::var(name).ok()).filter(|url| !url.starts_with("socks"));
        Self { http: rules.http.or(fallback.clone()), https: rules.https.or(fallback), ..rules }
    }

    fn from_variables(read: impl Fn(&str) -> Option<String>) -> Self {
        let no_proxy = variable("NO_PROXY", &read).unwrap_or_default().to_ascii_lowercase();
        Self {
            http: variable("HTTP_PROXY", &read),
            https: variable("HTTPS_PROXY", &read),
            exemptions: no_proxy.split(',').map(str::trim).filter_map(Exemption::parse).collect(),
        }
    }

    /// The proxy through which to reach `target`, or `None` to connect directly.
    pub fn proxy_for(&self, target: &Uri) -> Result<Option<Uri>, InvalidProxy> {
        let (proxy, default_port) =
            if target.scheme_str() == Some("http") { (&self.http, 80) } else { (&self.https, 443) };
        let host = target.host().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase();
        let port = target.port_u16().unwrap_or(default_port);
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if is_loopback || self.exemptions.iter().any(|exemption| exemption.covers(&host, port)) {
            return Ok(None);
        }
        proxy.as_deref().map(parse_url).transpose()
    }
}

/// Reads a variable in either letter case. The upper-case name wins, and an empty value is none.
fn variable(name: &str, read: &impl Fn(&str) -> Option<String>) -> Option<String> {
    let spellings = [name.to_owned(), name.to_ascii_lowercase()];
    spellings.iter().filter_map(|name| read(name)).map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
}

/// Reads a proxy's URL. An address without a scheme is that of an HTTP proxy.
pub fn parse_url(text: &str) -> Result<Uri, InvalidProxy> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    url.parse().map_err(|_| InvalidProxy)
}

impl Exemption {
    fn parse(entry: &str) -> Option<Self> {
        if let Ok(network) = entry.parse() {
            return Some(Self { hosts: ExemptHosts::Network(network), port: None });
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if entry.parse::<IpAddr>().is_err() && !entry.ends_with(']') => {
                (host, Some(port.parse().ok()?))
            }
            _ => (entry, None),
        };
        let hosts = if let Ok(ip) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
            ExemptHosts::Network(ip.into())
        } else if let Some(domain) = host.strip_prefix("*.").or(host.strip_prefix('.')) {
            ExemptHosts::SubdomainsOf(domain.into())
        } else if host == "*" {
            ExemptHosts::All
        } else if host.is_empty() {
            return None;
        } else {
            ExemptHosts::DomainAndSubdomains(host.into())
        };
        Some(Self { hosts, port })
    }

    fn covers(&self, host: &str, port: u16) -> bool {
        let is_below = |domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
        let covers_host = match &self.hosts {
            ExemptHosts::All => true,
            ExemptHosts::Network(network) => host.parse().is_ok_and(|ip: IpAddr| network.contains(&ip)),
            ExemptHosts::DomainAndSubdomains(domain) => host == domain || is_below(domain),
            ExemptHosts::SubdomainsOf(domain) => is_below(domain),
        };
        covers_host && self.port.is_none_or(|exempt| exempt == port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(target: &str, variables: &[(&str, &str)]) -> Result<Option<String>, InvalidProxy> {
        let read = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        let proxy = ProxyRules::from_variables(read).proxy_for(&target.parse().unwrap())?;
        Ok(proxy.map(|url| url.to_string()))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (no_proxy, target, is_direct) in [
            ("", "https://api.example", false),
            (",, ,", "https://api.example", false),
            ("other, API.example ,", "https://api.example:6443", true),
            ("example", "https://api.example", true),
            ("ample", "https://api.example", false),
            (".example", "https://api.example", true),
            ("*.example", "https://a.b.example", true),
            (".api.example", "https://api.example", false),
            ("api.example:6443", "https://api.example:6443", true),
            ("api.example:6443", "https://api.example", false),
            ("api.example:443", "https://api.example", true),
            ("api.example:port", "https://api.example", false),
            ("10.0.0.0/8", "https://10.96.0.1", true),
            ("10.0.0.0/16", "https://10.96.0.1", false),
            ("10.96.0.1:443", "https://10.96.0.1", true),
            ("fd00::1", "https://[fd00:0::1]:6443", true),
            ("[fd00::1]", "https://[fd00::1]", true),
            ("[fd00::1]:6443", "https://[fd00::1]", false),
            ("*", "https://api.example", true),
            ("", "https://localhost:6443", true),
            ("", "https://127.0.0.2", true),
            ("", "https://[::1]:6443", true),
        ] {
            let proxy = proxy_for(target, &[("HTTPS_PROXY", "http://proxy:3128"), ("no_proxy", no_proxy)]).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{target} with {no_proxy:?}");
        }
    }

    #[test]
    fn the_targets_scheme_picks_the_variable_and_the_proxys_own_may_be_left_out() {
        let variables = [("HTTPS_PROXY", ""), ("https_proxy", "secure:3128"), ("HTTP_PROXY", "socks5://plain:1080")];
        assert_eq!(proxy_for("https://api.example", &variables), Ok(Some("http://secure:3128/".into())));
        assert_eq!(proxy_for("http://api.example", &variables), Ok(Some("socks5://plain:1080/".into())));
        assert_eq!(proxy_for("http://api.example", &variables[..2]), Ok(None));
    }

    #[test]
    fn a_bad_proxy_matters_only_where_it_would_be_used() {
        let variables = [("HTTPS_PROXY", "not a URL")];
        assert_eq!(proxy_for("https://api.example", &variables), Err(InvalidProxy));
        assert_eq!(proxy_for("https://127.0.0.1", &variables), Ok(None));
    }
}
