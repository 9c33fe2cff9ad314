//! TLS for the API and for peers, from one folder. The files have the names that Kubernetes and
//! cert-manager give them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub const AUTHORITY: &str = "ca.crt";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

#[derive(Clone)]
pub struct Certs {
    /// Asks callers for no certificate.
    pub api: TlsAcceptor,
    /// Takes only callers whose certificate the authority has signed.
    pub from_peer: TlsAcceptor,
    pub to_peer: TlsConnector,
}

impl Certs {
    pub fn load(folder: &Path) -> anyhow::Result<Certs> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(&folder.join(AUTHORITY))? {
            roots.add(authority).context(AUTHORITY)?;
        }
        let roots = Arc::new(roots);
        let chain = certificates(&folder.join(CERTIFICATE))?;
        let key = folder.join(KEY);
        let key = PrivateKeyDer::from_pem_file(&key)
            .with_context(|| format!("cannot read a private key from {}", key.display()))?;

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let mut api = (server.clone().with_no_client_auth())
            .with_single_cert(chain.clone(), key.clone_key())
            .with_context(|| format!("{KEY} does not go with {CERTIFICATE}"))?;
        api.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let from_peer = (server.with_client_cert_verifier(verifier))
            .with_single_cert(chain.clone(), key.clone_key())?;
        let to_peer = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        Ok(Certs {
            api: Arc::new(api).into(),
            from_peer: Arc::new(from_peer).into(),
            to_peer: Arc::new(to_peer.with_client_auth_cert(chain, key)?).into(),
        })
    }
}

pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = (CertificateDer::pem_file_iter(path).and_then(Iterator::collect))
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(
        !found.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(found)
}
