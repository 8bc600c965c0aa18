//! The server's certificate and TLS settings.

use std::{
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, bail, ensure};
use rustls::{
    ConfigBuilder, ServerConfig, SupportedCipherSuite,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WantsServerCert,
};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::client_certificate::ClientCa;
use crate::{
    config::{
        flags::{ServingFlags, given},
        go_values::List,
    },
    timing,
};

type Builder = ConfigBuilder<ServerConfig, WantsServerCert>;

pub struct Identity {
    builder: Builder,
    files: Option<Files>,
    acceptor: TlsAcceptor,
    loaded: Instant,
}

struct Files {
    certificate: PathBuf,
    key: PathBuf,
}

impl Identity {
    pub fn new(flags: &ServingFlags, client_ca: Option<Arc<ClientCa>>) -> anyhow::Result<Self> {
        let builder = builder(flags, client_ca)?;
        let files = match (given(&flags.tls_cert_file), given(&flags.tls_private_key_file), given(&flags.cert_dir)) {
            (Some(certificate), Some(key), _) => Some(Files { certificate: certificate.into(), key: key.into() }),
            (None, None, Some(dir)) => {
                Some(Files::kept_in(Path::new(dir), flags).with_context(|| format!("--cert-dir {dir}"))?)
            }
            (None, None, None) => None,
            _ => bail!("give both --tls-cert-file and --tls-private-key-file, or neither"),
        };
        let acceptor = match &files {
            Some(files) => files.load(&builder)?,
            None => self_signed(flags).and_then(|(certificate, key)| acceptor(&builder, &certificate, &key))?,
        };
        Ok(Self { builder, files, acceptor, loaded: Instant::now() })
    }

    pub fn acceptor(&mut self) -> TlsAcceptor {
        if let Some(files) = self.files.as_ref().filter(|_| self.loaded.elapsed() > timing::FILE_RELOAD_PERIOD) {
            self.loaded = Instant::now();
            match files.load(&self.builder) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => warn!("keeping the old certificate: {error:#}"),
            }
        }
        self.acceptor.clone()
    }
}

impl Files {
    /// Under the Go CCM's names, and made if they are not there.
    fn kept_in(dir: &Path, flags: &ServingFlags) -> anyhow::Result<Self> {
        let files = Self {
            certificate: dir.join("cloud-controller-manager.crt"),
            key: dir.join("cloud-controller-manager.key"),
        };
        if !files.certificate.exists() && !files.key.exists() {
            let (certificate, key) = self_signed(flags)?;
            fs::create_dir_all(dir)?;
            fs::OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&files.key)?
                .write_all(key.as_bytes())?;
            fs::write(&files.certificate, certificate)?;
        }
        Ok(files)
    }

    fn load(&self, builder: &Builder) -> anyhow::Result<TlsAcceptor> {
        let load = || acceptor(builder, &fs::read_to_string(&self.certificate)?, &fs::read_to_string(&self.key)?);
        load().with_context(|| {
            format!("cannot use the certificate {} with the key {}", self.certificate.display(), self.key.display())
        })
    }
}

fn self_signed(flags: &ServingFlags) -> anyhow::Result<(String, String)> {
    let mut names = vec!["localhost".to_owned(), "127.0.0.1".to_owned()];
    names.extend((!flags.bind_address.is_unspecified()).then(|| flags.bind_address.to_string()));
    let made = rcgen::generate_simple_self_signed(names)?;
    Ok((made.cert.pem(), made.signing_key.serialize_pem()))
}

pub fn pem(text: &str) -> &[u8] {
    text.trim_start_matches('\u{feff}').as_bytes()
}

fn acceptor(builder: &Builder, certificate: &str, key: &str) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(pem(certificate)).collect::<Result<_, _>>()?;
    Ok(Arc::new(builder.clone().with_single_cert(chain, PrivateKeyDer::from_pem_slice(pem(key))?)?).into())
}

fn builder(flags: &ServingFlags, client_ca: Option<Arc<ClientCa>>) -> anyhow::Result<Builder> {
    let mut provider = aws_lc_rs::default_provider();
    let allowed: Vec<_> = List::items(&flags.tls_cipher_suites).collect();
    let is_tls13 = |suite: &SupportedCipherSuite| suite.tls13().is_some();
    // Go has the ChaCha20 suites under a second name, without the hash.
    let is_allowed = |name: &str| allowed.iter().any(|allowed| name == *allowed || name == format!("{allowed}_SHA256"));
    provider
        .cipher_suites
        .retain(|suite| allowed.is_empty() || is_tls13(suite) || suite.suite().as_str().is_some_and(is_allowed));
    let only_tls13 = given(&flags.tls_min_version) == Some("VersionTLS13");
    ensure!(
        only_tls13 || !provider.cipher_suites.iter().all(is_tls13),
        "--tls-cipher-suites: none is supported; name an ECDHE suite with AES-GCM or ChaCha20, or give \
         --tls-min-version=VersionTLS13"
    );
    let provider = Arc::new(provider);
    let versions: &[_] = if only_tls13 { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(versions)?;
    Ok(match client_ca {
        Some(client_ca) => builder.with_client_cert_verifier(client_ca),
        None => builder.with_no_client_auth(),
    })
}
