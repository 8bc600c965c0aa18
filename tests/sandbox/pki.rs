//! A private certificate authority, and HTTPS in front of a plain server.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::RUNTIME;

pub struct Authority {
    /// Its own certificate.
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
}

/// Both in PEM.
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

impl Issued {
    pub fn in_one_file(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }

    /// With its version field changed, since rcgen makes only v3.
    pub fn as_version_1(&self) -> Self {
        let mut der = CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap().to_vec();
        let field = der.windows(5).position(|bytes| bytes == [0xa0, 3, 2, 1, 2]).unwrap();
        der[field + 4] = 0;
        let certificate =
            format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
        Self { certificate, key: self.key.clone() }
    }
}

impl Default for Authority {
    fn default() -> Self {
        let mut params = CertificateParams::default();
        let key = KeyPair::generate().unwrap();
        params.distinguished_name.push(DnType::CommonName, "sandbox CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { pem: params.self_signed(&key).unwrap().pem(), issuer: Issuer::new(params, key) }
    }
}

impl Authority {
    /// For a user or a host of that name.
    pub fn issue(&self, name: &str) -> Issued {
        self.issue_for(name, Duration::from_hours(24))
    }

    pub fn issue_for(&self, name: &str, lifetime: Duration) -> Issued {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        let key = KeyPair::generate().unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed().unwrap() + lifetime;
        Issued { certificate: params.signed_by(&key, &self.issuer).unwrap().pem(), key: key.serialize_pem() }
    }

    /// Serves the plain server at `upstream`, a host and port, over TLS as `name`. Returns the new port.
    pub fn serve(&self, name: &str, upstream: &str) -> (u16, AbortOnDropHandle<()>) {
        let Issued { certificate, key } = self.issue(name);
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap());
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let upstream = upstream.to_owned();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let handshake = acceptor.accept(client);
                let connection = TcpStream::connect(upstream.clone());
                tokio::spawn(async {
                    tokio::io::copy_bidirectional(&mut handshake.await?, &mut connection.await?).await
                });
            }
        });
        (port, AbortOnDropHandle::new(server))
    }
}
