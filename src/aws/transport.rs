//! The HTTP client under the SDK. It differs from the SDK's own in reading `AWS_CA_BUNDLE` and the proxy variables as
//! the Go CCM does.

use std::{collections::BTreeMap, env, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::{
    box_error::BoxError,
    client::{
        http::{HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector},
        orchestrator::HttpRequest,
        result::ConnectorError,
        runtime_components::RuntimeComponents,
    },
};
use parking_lot::Mutex;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{config::proxy::ProxyRules, text};

/// The connections to AWS, with the CAs and the proxies that the environment names.
#[derive(Clone, Debug)]
pub struct Transport {
    tls: Arc<TlsContext>,
    proxies: Arc<ProxyRules>,
    pools: Arc<Mutex<BTreeMap<PoolKey, SharedHttpConnector>>>,
}

/// What the connections of one pool have in common.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PoolKey {
    proxy: Option<String>,
    connect_timeout: Option<Duration>,
    read_timeout: Option<Duration>,
}

/// The transport, with the timeouts of one SDK client.
#[derive(Debug)]
struct Sender {
    transport: Transport,
    settings: HttpConnectorSettings,
}

impl Transport {
    pub fn from_env() -> anyhow::Result<Self> {
        let mut trusted = TrustStore::default();
        if let Some(path) = env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
            let bundle = text::read(&path).map_err(anyhow::Error::from).and_then(|text| usable_certificates(&text));
            trusted.add_pem_certificate(bundle.with_context(|| format!("AWS_CA_BUNDLE {}", path.display()))?);
        }
        Ok(Self {
            tls: Arc::new(TlsContext::builder().with_trust_store(trusted).build()?),
            proxies: Arc::new(ProxyRules::from_env_for_aws()),
            pools: Arc::default(),
        })
    }
}

/// The bundle without what the SDK would panic on. Go, too, skips the certificates that it cannot read.
fn usable_certificates(bundle: &str) -> anyhow::Result<String> {
    let mut usable = Vec::new();
    for certificate in CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten() {
        if RootCertStore::empty().add(certificate.clone()).is_ok() {
            usable.push(pem::Pem::new("CERTIFICATE", certificate.to_vec()));
        }
    }
    ensure!(
        !usable.is_empty(),
        "it holds no certificate; name a file of CA certificates in PEM, or unset the variable"
    );
    Ok(pem::encode_many(&usable))
}

impl HttpClient for Transport {
    fn http_connector(&self, settings: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(Sender { transport: self.clone(), settings: settings.clone() })
    }
}

impl Sender {
    fn pool_for(&self, request: &HttpRequest) -> Result<SharedHttpConnector, BoxError> {
        let key = PoolKey {
            proxy: self.transport.proxies.proxy_for(&request.uri().parse()?)?.map(|url| url.to_string()),
            connect_timeout: self.settings.connect_timeout(),
            read_timeout: self.settings.read_timeout(),
        };
        let mut pools = self.transport.pools.lock();
        if let Some(pool) = pools.get(&key) {
            return Ok(pool.clone());
        }
        let proxy = match &key.proxy {
            Some(url) => ProxyConfig::all(url)?,
            None => ProxyConfig::disabled(),
        };
        let connector = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(TlsContext::clone(&self.transport.tls))
            .connector_settings(self.settings.clone())
            .proxy_config(proxy)
            .build();
        Ok(pools.entry(key).or_insert(SharedHttpConnector::new(connector)).clone())
    }
}

impl HttpConnector for Sender {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        match self.pool_for(&request) {
            Ok(pool) => pool.call(request),
            Err(error) => HttpConnectorFuture::ready(Err(ConnectorError::user(error))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_yields_its_good_certificates_however_it_was_saved() {
        let good = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
        let bad = "-----BEGIN CERTIFICATE-----\nbm90IERFUg==\n-----END CERTIFICATE-----\n";
        let bundle = format!("\u{feff}{good}# a comment\n{bad}{good}").replace('\n', "\r\n");
        let usable = usable_certificates(&text::decode(bundle.as_bytes())).unwrap();
        assert_eq!(CertificateDer::pem_slice_iter(usable.as_bytes()).map(Result::unwrap).count(), 2);
        assert!(usable_certificates(bad).is_err());
    }
}
