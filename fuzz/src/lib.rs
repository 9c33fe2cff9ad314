//! Feeds arbitrary bytes to each of Quorate's own decoders. The crate does not export them, so
//! their modules are compiled in from their source.
//!
//! A fuzzer never guesses a checksum, so each input is also tried with its seals made right.

#![allow(dead_code, unused_imports)]

#[path = "../../src/ledger/mod.rs"]
mod ledger;
#[path = "../../src/consensus/message.rs"]
mod message;
#[path = "../../src/policy/mod.rs"]
mod policy;
#[path = "../../src/storage/mod.rs"]
mod storage;
#[path = "../../src/wire"]
mod wire {
    pub mod overrides;
}

use std::sync::LazyLock;

use ledger::{Batch, Ledger, Loader, codec};
use message::{Challenge, Greeting, Hello, Reply, Request};
use policy::{Policy, YamlFile};
use storage::backup::{self, Frame, Reader};
use storage::{Content, Entry, seal};

const BACKUP: &[u8] = include_bytes!("../../tests/fixtures/format-1/backup");

pub fn frames(bytes: &[u8]) {
    let _ = seal::decode::<Challenge>(bytes, &"");
    let _ = codec::decode::<Option<Greeting>>(bytes);
    let _ = codec::decode::<Hello>(bytes);
    let _ = codec::decode::<Reply>(bytes);
    let _ = Batch::decode(bytes);
    match seal::decode(&seal::wrap(bytes), &"") {
        Ok(Request::Append(append)) => {
            for record in append.records {
                if let Content::Batch(batch) = &record.content {
                    let _ = Batch::decode(&batch.0);
                }
                let _ = Entry::from(record);
            }
        }
        Ok(Request::ProposeV1(proposal)) => drop(ledger::Proposal::from(proposal)),
        Ok(Request::Propose(proposal)) => proposal.commands.iter().for_each(|it| {
            it.weight();
        }),
        Ok(Request::Snapshot {
            step: message::Step::Begin { summary, .. },
            ..
        }) => {
            let _ = openraft::type_config::alias::SnapshotMetaOf::<storage::Types>::from(summary);
        }
        _ => {}
    }
}

/// The input is the ledger's items by themselves, and then a change to those of a real checkpoint.
pub fn checkpoint(bytes: &[u8]) {
    static REAL: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let (_, ledger) = backup::load(BACKUP).unwrap();
        ledger.freeze().flatten().collect()
    });
    load(bytes);
    if let Some(([high, low, cut], new)) = bytes.split_first_chunk() {
        let mut changed = REAL.clone();
        let from = usize::from(u16::from_be_bytes([*high, *low])) % changed.len();
        let to = changed.len().min(from + usize::from(*cut));
        changed.splice(from..to, new.iter().copied());
        load(&changed);
    }
}

fn load(chunk: &[u8]) {
    let mut loader = Loader::default();
    if let Ok(ledger) = loader.push(chunk).and_then(|()| loader.finish()) {
        assert_round_trip(&ledger);
    }
}

fn assert_round_trip(ledger: &Ledger) {
    let file: Vec<u8> = backup::write(1, ledger.stamp().now, ledger.freeze())
        .flatten()
        .collect();
    let (_, copy) = backup::load(&file[..]).unwrap();
    assert_eq!(copy.freeze().digest(), ledger.freeze().digest());
}

pub fn backup(bytes: &[u8]) {
    let _ = backup::load(bytes);
    let Some((magic, mut rest)) = bytes.split_at_checked(b"Quorate backup\n".len()) else {
        return;
    };
    let (mut file, mut hasher) = (magic.to_vec(), blake3::Hasher::new());
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((sealed, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        let frame = sealed.get(8..).unwrap_or_default();
        let sealed = match codec::decode(frame) {
            Ok(Frame::End(_)) => seal::encode(&Frame::End(hasher.finalize().into())),
            _ => seal::wrap(frame),
        };
        hasher.update(&sealed);
        file.extend(
            (sealed.len() as u32)
                .to_le_bytes()
                .into_iter()
                .chain(sealed),
        );
        rest = after;
    }
    if let Ok((_, ledger)) = backup::load(&file[..]) {
        assert_round_trip(&ledger);
    }
}

pub fn policy(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else {
        return;
    };
    let problems = Policy::parse(text).map_or_else(|problems| problems, |policy| policy.warnings);
    Policy::compile(text);
    problems.render("policy.toml", text, false);
    let (name, text) = ("envoy.yaml".to_owned(), text.to_owned());
    let imported = policy::import_envoy(&[YamlFile { name, text }], false);
    assert!(!matches!(imported, Err(policy::ImportError::Unloadable(_))));
}

pub fn paths(bytes: &[u8]) {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| {
        let routes = r#"["GET /", "* /{*all}", "GET /a/{one}", "POST /a/{one}/b/{*rest}"]"#;
        Policy::parse(&format!("[operations.any]\nlimits = []\nroutes = {routes}")).unwrap()
    });
    let Some((method, path)) = str::from_utf8(bytes).ok().and_then(|it| it.split_once(' ')) else {
        return;
    };
    for (_, parameters) in POLICY.route(method, path).unwrap_or_default().readings {
        assert!(parameters.iter().all(|(_, value)| !value.is_empty()));
    }
}
