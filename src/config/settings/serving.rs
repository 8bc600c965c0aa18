//! The settings of the HTTPS server for probes and metrics.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::bail;

use crate::config::{
    flags::{ServingFlags, given},
    go_values::List,
};

/// The settings of our own HTTPS server, which has the probes and the metrics.
#[derive(Clone, Debug)]
pub struct ServingSettings {
    pub address: SocketAddr,
    pub certificate: Certificate,
    pub only_tls13: bool,
    /// The cipher suites of TLS 1.2, under Go's names. An empty list allows all.
    pub cipher_suites: Vec<String>,
    pub client_ca: ClientCaSource,
    /// The kubeconfig for reviewing tokens. Without one, the pod's ServiceAccount does that, and likewise for reviewing
    /// access.
    pub authentication_kubeconfig: Option<String>,
    pub authorization_kubeconfig: Option<String>,
    /// The paths that are open to anyone. A trailing `*` matches a prefix.
    pub open_paths: Vec<String>,
    /// How long the review of a token, a grant and a denial are reused.
    pub token_ttl: Duration,
    pub grant_ttl: Duration,
    pub denial_ttl: Duration,
}

/// Where the server's own certificate comes from.
#[derive(Clone, Debug)]
pub enum Certificate {
    Given(CertificateFiles),
    /// A self-signed certificate that is made once, and kept in this directory.
    SelfSignedIn(PathBuf),
    /// A self-signed certificate that is made at each start.
    SelfSigned,
}

/// The paths of a certificate and its key.
#[derive(Clone, Debug)]
pub struct CertificateFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// Where the CA of client certificates comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientCaSource {
    File(PathBuf),
    /// The cluster's own client CA. Unless it is required, we start without it if it cannot be read.
    Cluster {
        is_required: bool,
    },
    None,
}

impl ServingSettings {
    pub(super) fn new(flags: &ServingFlags) -> anyhow::Result<Option<Self>> {
        if flags.secure_port == 0 {
            return Ok(None);
        }
        let texts = |list: &[List]| List::items(list).into_iter().map(String::from).collect();
        Ok(Some(Self {
            address: SocketAddr::new(flags.bind_address, flags.secure_port),
            certificate: certificate(flags)?,
            only_tls13: given(&flags.tls_min_version) == Some("VersionTLS13"),
            cipher_suites: texts(&flags.tls_cipher_suites),
            client_ca: match given(&flags.client_ca_file) {
                Some(path) => ClientCaSource::File(path.into()),
                None if flags.authentication_skip_lookup => ClientCaSource::None,
                None => ClientCaSource::Cluster { is_required: !flags.authentication_tolerate_lookup_failure },
            },
            authentication_kubeconfig: given(&flags.authentication_kubeconfig).map(String::from),
            authorization_kubeconfig: given(&flags.authorization_kubeconfig).map(String::from),
            open_paths: texts(&flags.authorization_always_allow_paths),
            token_ttl: flags.authentication_token_webhook_cache_ttl,
            grant_ttl: flags.authorization_webhook_cache_authorized_ttl,
            denial_ttl: flags.authorization_webhook_cache_unauthorized_ttl,
        }))
    }
}

fn certificate(flags: &ServingFlags) -> anyhow::Result<Certificate> {
    match (given(&flags.tls_cert_file), given(&flags.tls_private_key_file), given(&flags.cert_dir)) {
        (Some(certificate), Some(key), _) => {
            Ok(Certificate::Given(CertificateFiles { certificate: certificate.into(), key: key.into() }))
        }
        (None, None, Some(dir)) => Ok(Certificate::SelfSignedIn(dir.into())),
        (None, None, None) => Ok(Certificate::SelfSigned),
        (Some(_), None, _) | (None, Some(_), _) => {
            bail!("give both --tls-cert-file and --tls-private-key-file, or neither")
        }
    }
}
