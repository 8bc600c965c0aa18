//! The server's certificate and TLS settings.

use std::{fs, io::Write, net::IpAddr, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc};

use anyhow::{Context, ensure};
use rustls::{
    ConfigBuilder, ServerConfig, SupportedCipherSuite,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WantsServerCert,
};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::client_certificate::ClientCa;
use crate::{
    config::settings::{Certificate, CertificateFiles, ServingSettings},
    text, timing,
};

/// Every TLS setting but the certificate.
type Builder = ConfigBuilder<ServerConfig, WantsServerCert>;

/// Makes the server's side of handshakes, and follows its certificate's files, so that a rotation needs no restart.
pub struct ServerTls {
    builder: Builder,
    files: Option<CertificateFiles>,
    acceptor: TlsAcceptor,
    loaded: Instant,
}

/// A certificate and its key, as PEM.
struct KeyPair {
    certificate: String,
    key: String,
}

impl ServerTls {
    pub fn new(settings: &ServingSettings, client_ca: Option<Arc<ClientCa>>) -> anyhow::Result<Self> {
        let builder = builder(settings, client_ca)?;
        let ip = settings.address.ip();
        let files = match &settings.certificate {
            Certificate::Given(files) => Some(files.clone()),
            Certificate::SelfSignedIn(dir) => {
                Some(self_signed_files(dir, ip).with_context(|| format!("--cert-dir {}", dir.display()))?)
            }
            Certificate::SelfSigned => None,
        };
        let acceptor = match &files {
            Some(files) => load(&builder, files)?,
            None => acceptor(&builder, &self_signed(ip)?)?,
        };
        Ok(Self { builder, files, acceptor, loaded: Instant::now() })
    }

    pub fn acceptor(&mut self) -> TlsAcceptor {
        if let Some(files) = &self.files
            && self.loaded.elapsed() > timing::FILE_RELOAD_PERIOD
        {
            self.loaded = Instant::now();
            match load(&self.builder, files) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => warn!(cause = format!("{error:#}"), "keeping the old certificate"),
            }
        }
        self.acceptor.clone()
    }
}

/// The self-signed certificate and its key, under the Go CCM's file names. They are made if they are not there.
fn self_signed_files(dir: &Path, ip: IpAddr) -> anyhow::Result<CertificateFiles> {
    let files = CertificateFiles {
        certificate: dir.join("cloud-controller-manager.crt"),
        key: dir.join("cloud-controller-manager.key"),
    };
    if !files.certificate.exists() && !files.key.exists() {
        let pair = self_signed(ip)?;
        fs::create_dir_all(dir)?;
        let mut key_file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&files.key)?;
        key_file.write_all(pair.key.as_bytes())?;
        fs::write(&files.certificate, pair.certificate)?;
    }
    Ok(files)
}

fn self_signed(ip: IpAddr) -> anyhow::Result<KeyPair> {
    let mut names = vec!["localhost".to_owned(), "127.0.0.1".to_owned()];
    if !ip.is_unspecified() {
        names.push(ip.to_string());
    }
    let made = rcgen::generate_simple_self_signed(names)?;
    Ok(KeyPair { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() })
}

fn load(builder: &Builder, CertificateFiles { certificate, key }: &CertificateFiles) -> anyhow::Result<TlsAcceptor> {
    let read = || acceptor(builder, &KeyPair { certificate: text::read(certificate)?, key: text::read(key)? });
    read()
        .with_context(|| format!("cannot use the certificate {} with the key {}", certificate.display(), key.display()))
}

fn acceptor(builder: &Builder, pair: &KeyPair) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(pair.certificate.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?;
    Ok(Arc::new(builder.clone().with_single_cert(chain, key)?).into())
}

fn builder(settings: &ServingSettings, client_ca: Option<Arc<ClientCa>>) -> anyhow::Result<Builder> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|suite| is_allowed(suite, &settings.cipher_suites));
    let has_tls12_suite = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
    ensure!(
        settings.only_tls13 || has_tls12_suite,
        "--tls-cipher-suites: none is supported; name an ECDHE suite with AES-GCM or ChaCha20, or give \
         --tls-min-version=VersionTLS13"
    );
    let versions: &[_] = if settings.only_tls13 { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };
    let builder = ServerConfig::builder_with_provider(Arc::new(provider)).with_protocol_versions(versions)?;
    Ok(match client_ca {
        Some(client_ca) => builder.with_client_cert_verifier(client_ca),
        None => builder.with_no_client_auth(),
    })
}

/// Whether the list allows the suite. As in Go, the list has no say over TLS 1.3.
fn is_allowed(suite: &SupportedCipherSuite, list: &[String]) -> bool {
    if list.is_empty() || suite.tls13().is_some() {
        return true;
    }
    let Some(name) = suite.suite().as_str() else { return false };
    // Go has the ChaCha20 suites under a second name, without the hash.
    list.iter().any(|listed| name == listed || name == format!("{listed}_SHA256"))
}
