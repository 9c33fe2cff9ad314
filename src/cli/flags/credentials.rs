//! A node's tokens, secrets and certificates as it starts, and what a change of their files does to them.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::secrets::{self, Secrets};
use crate::api::Tokens;
use crate::cli::file;
use crate::consensus::Credentials;
use crate::node::{MAX_FILE_BYTES, Watched};
use crate::tls::{AUTHORITY, CERTIFICATE, Certs, OWN_FILES};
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
        let certs = Certs::parse(&files, &texts).context(advice)?;
        self.for_peers.set_certs(certs.clone());
        let (current, tls) = watch::channel(certs);
        self.tls = Some(tls);
        let in_force = Arc::new(InForce {
            files: files.clone(),
            texts: Mutex::new(texts.clone()),
            for_peers: self.for_peers.clone(),
            current,
        });
        for (flag, part) in [
            ("certs", 0..OWN_FILES),
            ("envoy-client-ca", OWN_FILES..files.len()),
        ] {
            let (files, texts) = (files[part.clone()].into(), texts[part.clone()].into());
            let in_force = in_force.clone();
            let apply = move |texts: &[String]| in_force.replace(part.clone(), texts);
            self.watched.extend(Watched::new(flag, files, texts, apply));
        }
        Ok(())
    }
}

/// The certificates come from the files of two flags, and either may change while the other's are bad.
struct InForce {
    files: Vec<PathBuf>,
    texts: Mutex<Vec<String>>,
    for_peers: Credentials,
    current: watch::Sender<Certs>,
}

impl InForce {
    fn replace(&self, part: Range<usize>, new: &[String]) -> anyhow::Result<String> {
        let mut in_force = self.texts.lock();
        let mut texts = in_force.clone();
        texts[part.clone()].clone_from_slice(new);
        let certs = Certs::parse(&self.files, &texts)?;
        // A lone node may well have a public certificate, which its ca.crt has never vouched for.
        if part.start == 0 && self.current.borrow().check_own().is_ok() {
            let refused = || format!("peers with this {AUTHORITY} would refuse this {CERTIFICATE}");
            certs.check_own().with_context(refused)?;
        }
        *in_force = texts;
        self.for_peers.set_certs(certs.clone());
        self.current.send_replace(certs);
        Ok("the certificates in it".to_owned())
    }
}
