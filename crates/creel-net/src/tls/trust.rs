//! Which peers' certificates pass.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::parse_x509_certificate;

use super::store_file::{Problem, Watched};
use super::{StoreFile, StoreFileError, Validity};

/// Follows its file. As a server's verifier, it demands a certificate of every client.
#[derive(Clone, Debug)]
pub struct TrustStore(Arc<Watched<Anchors>>);

/// What a client demands of a server's certificate.
#[derive(Clone, Debug)]
pub enum ServerTrust {
    /// Nothing, so the encryption keeps out only those who listen.
    Anyone,
    /// That the store vouches for it, whichever host it names.
    Chain(TrustStore),
    ChainAndName(TrustStore),
}

#[derive(Debug)]
struct Anchors {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    of_clients: Arc<dyn ClientCertVerifier>,
}

impl TrustStore {
    pub fn open(store: StoreFile) -> Result<Self, StoreFileError> {
        let (paths, interval) = (vec![store.path.clone()], store.reload_interval);
        let load = move || Anchors::read(&store).map_err(|problem| problem.of(&store.path));
        Watched::load(paths, interval, load).map(Self)
    }

    pub fn from_pem(path: PathBuf) -> Result<Self, StoreFileError> {
        Watched::load(vec![path.clone()], None, move || {
            let certificates = CertificateDer::pem_file_iter(&path).into_iter().flatten().flatten();
            Anchors::of(certificates.collect()).map_err(|problem| problem.of(&path))
        })
        .map(Self)
    }
}

impl Anchors {
    fn read(store: &StoreFile) -> Result<Self, Problem> {
        let store = store.parse()?;
        // Java also trusts the certificates of a store's keys, so one file can serve as both stores.
        let own = store.keys.into_iter().filter_map(|key| key.chain.into_iter().next());
        Self::of(store.trusted.into_iter().chain(own).collect())
    }

    fn of(certificates: Vec<CertificateDer<'static>>) -> Result<Self, Problem> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let (roots, provider) = (Arc::new(roots), super::provider().into());
        let of_clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider);
        let of_clients = of_clients.build().map_err(|_| Problem::Lacks("trusted certificate"))?;
        Ok(Self { certificates, roots, of_clients })
    }

    /// As in Java, a certificate that is itself in the store needs no issuer.
    fn lists(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
        let now = UNIX_EPOCH + Duration::from_secs(now.as_secs());
        self.certificates.iter().any(|listed| listed[..] == certificate[..])
            && Validity::of(certificate).is_some_and(|validity| validity.covers(now))
    }
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    super::provider().signature_verification_algorithms
}

/// Java takes the common name for the host's if a certificate has no alternative names.
fn has_only_common_name(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    let (Ok((_, parsed)), ServerName::DnsName(host)) = (parse_x509_certificate(certificate), host)
    else {
        return false;
    };
    let name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    matches!(parsed.subject_alternative_name(), Ok(None))
        && name.is_some_and(|name| name.eq_ignore_ascii_case(host.as_ref()))
}

/// The methods that both kinds of verifier share: the peer must hold its certificate's key.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, certificate, signature, &algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature(message, certificate, signature, &algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
}

impl ServerCertVerifier for ServerTrust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Self::Chain(store) | Self::ChainAndName(store) = self {
            let (anchors, parsed) = (store.0.current(), ParsedCertificate::try_from(certificate)?);
            if !anchors.lists(certificate, now) {
                let (roots, known) = (&anchors.roots, algorithms().all);
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, issuers, now, known)?;
            }
            if matches!(self, Self::ChainAndName(_)) && !has_only_common_name(certificate, host) {
                verify_server_name(&parsed, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for TrustStore {
    /// None, since they could not follow the file. A client then offers any certificate it has.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let anchors = self.0.current();
        if anchors.lists(certificate, now) {
            return Ok(ClientCertVerified::assertion());
        }
        anchors.of_clients.verify_client_cert(certificate, issuers, now)
    }

    verify_signatures!();
}
