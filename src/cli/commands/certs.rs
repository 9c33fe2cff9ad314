//! `quorate certs`: an authority, and a certificate that serves for the API and between peers.

use std::fs::{self, Permissions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::DnsName;

use crate::cli::file;
use crate::cli::output::print_line;
use crate::tls::{self, AUTHORITY, CERTIFICATE, KEY};

const AUTHORITY_KEY: &str = "ca.key";
const AUTHORITY_DAYS: u16 = 7300;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const MAX_PEM_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write, for `serve --certs`
    #[arg(default_value = "certs")]
    dir: PathBuf,
    /// Every name and address by which callers or peers reach the nodes; loopback is always there
    #[arg(value_name = "HOST", value_delimiter = ',', value_parser = host)]
    hosts: Vec<String>,
    /// Sign with the authority in this folder, from an earlier run [default: the one in DIR, or a new one]
    #[arg(long, value_name = "DIR")]
    authority: Option<PathBuf>,
    /// How long the certificate lasts
    #[arg(long, default_value_t = 825, value_parser = clap::value_parser!(u16).range(1..=3650))]
    days: u16,
}

fn host(text: &str) -> Result<String, String> {
    let host = text.trim().trim_matches(['[', ']']);
    let is_name = DnsName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_ok();
    match is_name || host.parse::<IpAddr>().is_ok() {
        true => Ok(host.to_owned()),
        false => Err("write a host name or an IP address, with no port".to_owned()),
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (folder, name) = (&args.dir, file::name(&args.dir));
    let source = args.authority.as_ref().unwrap_or(folder);
    let is_there = |file| source.join(file).exists();
    let is_new = args.authority.is_none() && ![AUTHORITY, AUTHORITY_KEY].into_iter().any(is_there);
    let (authority_pem, key) = match is_new {
        true => {
            let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
            (authority().self_signed(&key)?.pem(), key)
        }
        false => read_authority(source)?,
    };
    fs::create_dir_all(folder).with_context(|| format!("cannot make {name}"))?;
    if is_new {
        write(&folder.join(AUTHORITY_KEY), &key.serialize_pem(), 0o600)?;
    }
    if !folder.join(AUTHORITY).exists() {
        write(&folder.join(AUTHORITY), &authority_pem, 0o644)?;
    }
    let trusted = tls::certificates(&folder.join(AUTHORITY))?;
    ensure!(
        is_among(&key, &trusted),
        "{name} holds the files of another authority; choose a new folder"
    );

    let mut hosts = args.hosts.clone();
    hosts.extend(
        LOOPBACK
            .map(String::from)
            .into_iter()
            .filter(|it| !args.hosts.contains(it)),
    );
    let mut node = params("Quorate node", hosts.clone(), args.days)?;
    node.use_authority_key_identifier_extension = true;
    node.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    node.extended_key_usages = vec![
        ExtendedKeyUsagePurpose::ServerAuth,
        ExtendedKeyUsagePurpose::ClientAuth,
    ];
    let node_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = node.signed_by(&node_key, &Issuer::new(authority(), key))?;
    write(&folder.join(KEY), &node_key.serialize_pem(), 0o600)?;
    write(&folder.join(CERTIFICATE), &certificate.pem(), 0o644)?;
    print_line(&format!(
        "Wrote a certificate for {} to {name}. It lasts until {}.\n\
         Nodes need {AUTHORITY}, {CERTIFICATE} and {KEY} in their --certs folder, and callers need {AUTHORITY}.\n\
         Keep {} away from both: it signs the next certificate.",
        hosts.join(", "),
        node.not_after.date(),
        file::name(&source.join(AUTHORITY_KEY)),
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn params(name: &str, hosts: Vec<String>, days: u16) -> Result<CertificateParams, rcgen::Error> {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let in_days = |days: i32| {
        let date = today.saturating_add(days.days());
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    // From yesterday, for a node whose clock is behind.
    (params.not_before, params.not_after) = (in_days(-1), in_days(days.into()));
    Ok(params)
}

fn authority() -> CertificateParams {
    let mut params =
        params("Quorate authority", Vec::new(), AUTHORITY_DAYS).expect("it names no host");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn read_authority(folder: &Path) -> anyhow::Result<(String, KeyPair)> {
    let read = |name| file::read_text(&folder.join(name), MAX_PEM_BYTES);
    let key = KeyPair::from_pem(&read(AUTHORITY_KEY)?).context(AUTHORITY_KEY)?;
    ensure!(
        is_among(&key, &tls::certificates(&folder.join(AUTHORITY))?),
        "{AUTHORITY} and {AUTHORITY_KEY} in {} are not a pair that `quorate certs` made",
        file::name(folder)
    );
    Ok((read(AUTHORITY)?, key))
}

/// Whether one of the certificates is that of an authority of ours with this key.
fn is_among(key: &KeyPair, certificates: &[impl AsRef<[u8]>]) -> bool {
    let holds = |der: &[u8], part: &[u8]| der.windows(part.len()).any(|it| it == part);
    let mut all = certificates.iter().map(AsRef::as_ref);
    all.any(|der| holds(der, key.der_bytes()) && holds(der, b"Quorate authority"))
}

fn write(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let write = || -> anyhow::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
        file.write_all(text.as_bytes())?;
        file.as_file()
            .set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", file::name(path)))
}
