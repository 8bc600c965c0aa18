//! Client certificates. As in Kubernetes, they are judged after the handshake and not during it: a scraper may well
//! present one from another CA beside a good token.

use std::sync::Arc;

use anyhow::Context;
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use x509_parser::x509::X509Version;

use super::auth::User;

/// The CA of client certificates. Its part in a handshake is only to have the client prove that it holds the key.
#[derive(Debug)]
pub struct ClientCa(Arc<dyn ClientCertVerifier>);

/// Why a certificate names no user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Untrusted {
    #[error("the client certificate is X.509 v1, and only v3 is supported")]
    Version1,
    #[error("the client certificate is not a valid one from the client CA")]
    Invalid,
}

impl ClientCa {
    pub fn new(pem: &str) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), aws_lc_rs::default_provider().into());
        verifier.build().map(Self).context("the client CA holds no usable certificate; check --client-ca-file")
    }

    /// The user that a handshake's certificates name.
    pub fn user(&self, chain: &[CertificateDer<'_>]) -> Result<User, Untrusted> {
        let (own, intermediates) = chain.split_first().ok_or(Untrusted::Invalid)?;
        let (_, certificate) = x509_parser::parse_x509_certificate(own).map_err(|_| Untrusted::Invalid)?;
        if certificate.version() == X509Version::V1 {
            return Err(Untrusted::Version1);
        }
        self.0.verify_client_cert(own, intermediates, UnixTime::now()).map_err(|_| Untrusted::Invalid)?;
        User::from_certificate(&certificate).ok_or(Untrusted::Invalid)
    }
}

/// Whether the certificate is one that rustls cannot check a signature against. It need not, since `user` will not
/// trust it.
fn is_unreadable(certificate: &CertificateDer<'_>) -> bool {
    ParsedCertificate::try_from(certificate).is_err()
}

impl ClientCertVerifier for ClientCa {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if is_unreadable(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if is_unreadable(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
