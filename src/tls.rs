//! TLS for the API and for peers, from one folder. The files have the names that Kubernetes and
//! cert-manager give them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::env::clock::wall_ms;
use crate::env::disk::disk;

pub const AUTHORITY: &str = "ca.crt";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
/// How many of [`Certs::files`] are those three.
pub const OWN_FILES: usize = 3;

/// A certificate, and then those that lead from it to an authority.
pub type Chain = Vec<CertificateDer<'static>>;

#[derive(Clone)]
pub struct Certs {
    /// Asks callers for no certificate.
    pub api: TlsAcceptor,
    /// If gateways have an authority, asks for a certificate of it, and takes callers with none too.
    pub grpc: TlsAcceptor,
    /// Takes only callers whose certificate the authority has signed.
    pub from_peer: TlsAcceptor,
    pub to_peer: TlsConnector,
    own: Chain,
    peers: Arc<dyn ClientCertVerifier>,
    gateways: Option<Arc<dyn ClientCertVerifier>>,
}

impl Certs {
    /// The files that they are made of. `gateways` is that of the gateways' authority.
    pub fn files(folder: &Path, gateways: Option<&Path>) -> Vec<PathBuf> {
        let own = [AUTHORITY, CERTIFICATE, KEY].map(|name| folder.join(name));
        own.into_iter().chain(gateways.map(Into::into)).collect()
    }

    /// `texts` are those of [`Certs::files`].
    pub fn parse(files: &[PathBuf], texts: &[String]) -> anyhow::Result<Certs> {
        let read = |number: usize| parse_certificates(&files[number], &texts[number]);
        let (authorities, own) = (read(0)?, read(1)?);
        // The parser's own error may quote a line of the key.
        let key = (PrivateKeyDer::from_pem_slice(texts[2].as_bytes()).ok())
            .with_context(|| format!("cannot read a private key from {}", files[2].display()))?;
        let of_gateways = (files.len() > OWN_FILES)
            .then(|| read(OWN_FILES))
            .transpose()?;

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = |roots| WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
        let peer_roots = roots(&files[0], &authorities)?;
        let peers = verifier(peer_roots.clone()).build()?;
        let gateways = match &of_gateways {
            Some(all) => Some(
                verifier(roots(&files[OWN_FILES], all)?)
                    .allow_unauthenticated()
                    .build()?,
            ),
            None => None,
        };
        let acceptor = |verifier, protocols: &[&[u8]]| -> anyhow::Result<TlsAcceptor> {
            let mut config = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verifier)
                .with_single_cert(own.clone(), key.clone_key())
                .with_context(|| format!("{KEY} does not go with {CERTIFICATE}"))?;
            config.alpn_protocols = protocols.iter().map(|it| it.to_vec()).collect();
            Ok(Arc::new(config).into())
        };
        let (anyone, http) = (
            WebPkiClientVerifier::no_client_auth,
            [&b"h2"[..], b"http/1.1"],
        );
        let to_peer = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(peer_roots);
        Ok(Certs {
            api: acceptor(anyone(), &http)?,
            grpc: acceptor(gateways.clone().unwrap_or_else(anyone), &http)?,
            from_peer: acceptor(peers.clone(), &[])?,
            to_peer: Arc::new(to_peer.with_client_auth_cert(own.clone(), key)?).into(),
            own,
            peers,
            gateways,
        })
    }

    /// Whether a peer with the same authorities would take this node's certificate now.
    pub fn check_own(&self) -> Result<(), rustls::Error> {
        verify(&*self.peers, &self.own)
    }

    pub fn trusts_peer(&self, chain: &Chain) -> bool {
        verify(&*self.peers, chain).is_ok()
    }

    pub fn trusts_gateway(&self, chain: &Chain) -> bool {
        (self.gateways.as_deref()).is_some_and(|gateways| verify(gateways, chain).is_ok())
    }
}

fn verify(verifier: &dyn ClientCertVerifier, chain: &Chain) -> Result<(), rustls::Error> {
    let (first, rest) = chain
        .split_first()
        .ok_or(rustls::Error::NoCertificatesPresented)?;
    let now = UnixTime::since_unix_epoch(Duration::from_millis(wall_ms()));
    verifier.verify_client_cert(first, rest, now).map(drop)
}

/// What the other side of a connection has shown. It is empty if that is nothing.
pub fn shown(connection: &rustls::CommonState) -> Chain {
    connection.peer_certificates().unwrap_or_default().to_vec()
}

fn roots(file: &Path, authorities: &Chain) -> anyhow::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for authority in authorities {
        (roots.add(authority.clone())).with_context(|| file.display().to_string())?;
    }
    Ok(Arc::new(roots))
}

pub fn certificates(path: &Path) -> anyhow::Result<Chain> {
    let text = disk().read(path).and_then(|it| crate::text::read(&*it));
    parse_certificates(path, &text.with_context(|| unreadable(path))?)
}

fn parse_certificates(path: &Path, text: &str) -> anyhow::Result<Chain> {
    let found: Result<Chain, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = found.with_context(|| unreadable(path))?;
    ensure!(
        !found.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(found)
}

fn unreadable(path: &Path) -> String {
    format!("cannot read certificates from {}", path.display())
}
