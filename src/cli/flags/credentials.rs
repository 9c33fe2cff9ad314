//! A node's tokens, secrets and certificates as it starts, and what a change of their files does to them.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::sync::watch;

use super::secrets::{self, Secrets};
use crate::api::Tokens;
use crate::cli::file;
use crate::consensus::Credentials;
use crate::node::{MAX_FILE_BYTES, Watched};
use crate::tls::{AUTHORITY, CERTIFICATE, Certs};
use crate::webhook::Signer;
use crate::wire::Role;

pub struct Held {
    pub tokens: Arc<Tokens>,
    pub signer: Signer,
    pub for_peers: Credentials,
    pub has_cluster_secret: bool,
    pub tls: Option<watch::Receiver<Certs>>,
    pub watched: Vec<Watched>,
}

/// `cert_files` are those of [`Certs::files`].
pub fn read(flags: &Secrets, cert_files: Option<Vec<PathBuf>>) -> anyhow::Result<Held> {
    let (check, admin) = (flags.check_tokens()?, flags.admin_tokens()?);
    let (cluster, webhook) = (flags.cluster()?, flags.webhook.read()?);
    let mut held = Held {
        tokens: Arc::new(Tokens::new(&check.values, &admin.values)),
        signer: secrets::signer(&webhook.values)?,
        for_peers: Credentials::new(&cluster.values),
        has_cluster_secret: !cluster.values.is_empty(),
        tls: None,
        watched: Vec::new(),
    };
    for (role, given) in [(Role::Check, check), (Role::Admin, admin)] {
        let tokens = held.tokens.clone();
        held.watched.extend(given.watch(move |values| {
            tokens.replace(role, values);
            Ok(tokens.describe(role))
        }));
    }
    let for_peers = held.for_peers.clone();
    held.watched.extend(cluster.watch(move |values| {
        secrets::check_cluster(values)?;
        for_peers.set_secrets(values);
        Ok(count(values))
    }));
    let signer = held.signer.clone();
    held.watched.extend(webhook.watch(move |values| {
        signer.replace(&secrets::signer(values)?);
        signer.warn_of_short_keys();
        Ok(count(values))
    }));
    if let Some(files) = cert_files {
        held.add_certs(files)?;
    }
    Ok(held)
}

fn count(secrets: &[String]) -> String {
    match secrets.len() {
        1 => "1 secret".to_owned(),
        count => format!("{count} secrets"),
    }
}

impl Held {
    fn add_certs(&mut self, files: Vec<PathBuf>) -> anyhow::Result<()> {
        let advice = "--certs needs the files that `quorate certs` makes";
        let texts = files.iter().map(|it| file::read_text(it, MAX_FILE_BYTES));
        let texts = texts.collect::<anyhow::Result<Vec<_>>>().context(advice)?;
        let has_secret = self.has_cluster_secret;
        let keep_gateways_out = move |certs: &Certs| {
            ensure!(
                has_secret || !certs.takes_gateways_for_peers,
                "--envoy-client-ca has the authority in {AUTHORITY}, so a gateway could join as a \
                 peer; give gateways an authority of their own, or set --cluster-secret"
            );
            Ok(())
        };
        let certs = Certs::parse(&files, &texts).context(advice)?;
        keep_gateways_out(&certs)?;
        // A lone node may well have a public certificate, which its ca.crt has not signed.
        let mut is_own_signed = certs.check_own().is_ok();
        let for_peers = self.for_peers.clone();
        for_peers.set_certs(certs.clone());
        let (current, tls) = watch::channel(certs);
        self.tls = Some(tls);
        let watched = Watched::new("certs", files.clone(), texts, move |texts| {
            let certs = Certs::parse(&files, texts)?;
            keep_gateways_out(&certs)?;
            let own = certs.check_own();
            if is_own_signed {
                (own.clone()).with_context(|| {
                    format!("peers with this {AUTHORITY} would refuse this {CERTIFICATE}")
                })?;
            }
            is_own_signed = own.is_ok();
            for_peers.set_certs(certs.clone());
            current.send_replace(certs);
            Ok("the certificates in it".to_owned())
        });
        self.watched.extend(watched);
        Ok(())
    }
}
