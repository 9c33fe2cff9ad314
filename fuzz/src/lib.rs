//! Feeds arbitrary bytes to each of Quorate's own decoders.
//!
//! A fuzzer never guesses a checksum, so each input is also tried with its envelopes made right.

use std::sync::LazyLock;

use quorate::internals::backup::{self, Frame};
use quorate::internals::message::{Challenge, Greeting, Hello, Reply, Rpc, SnapshotStep};
use quorate::internals::{
    Batch, Burst, Command, Format, ImportError, Incarnation, Keys, Ledger, Loader, Payload, Policy,
    Proposal, RaftEntry, ResolvedPart, ResolvedRequest, Time, Types, YamlFile, codec, envelope,
    import_envoy,
};

const BACKUP: &[u8] = include_bytes!("../../tests/fixtures/format-1/backup");

pub fn frames(bytes: &[u8]) {
    let _ = envelope::decode::<Challenge>(bytes, &"");
    let _ = codec::decode::<Option<Greeting>>(bytes);
    let _ = codec::decode::<Hello>(bytes);
    let _ = codec::decode::<Reply>(bytes);
    let _ = Batch::decode(bytes);
    match envelope::decode(&envelope::wrap(bytes), &"") {
        Ok(Rpc::Append(append)) => {
            for entry in append.entries {
                if let Payload::Batch(batch) = &entry.payload {
                    let _ = Batch::decode(&batch.0);
                }
                let _ = RaftEntry::from(entry);
            }
        }
        Ok(Rpc::ProposeV1(proposal)) => drop(Proposal::from(proposal)),
        Ok(Rpc::Propose(proposal)) => proposal.commands.iter().for_each(|it| {
            it.weight();
        }),
        Ok(Rpc::Snapshot {
            step: SnapshotStep::Begin { meta, .. },
            ..
        }) => {
            let _ = openraft::type_config::alias::SnapshotMetaOf::<Types>::from(meta);
        }
        _ => {}
    }
}

/// The input is the ledger's items by themselves, and then a change to those of a real checkpoint
/// of each format.
pub fn checkpoint(bytes: &[u8]) {
    static REAL: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        let ledgers = [backup::load(BACKUP).unwrap().1, newest_ledger()];
        ledgers.map(|ledger| ledger.freeze().flatten().collect())
    });
    load(bytes);
    if let Some(([high, low, cut], new)) = bytes.split_first_chunk() {
        let mut changed = REAL[usize::from(high >> 7)].clone();
        let from = usize::from(u16::from_be_bytes([*high, *low])) % changed.len();
        let to = changed.len().min(from + usize::from(*cut));
        changed.splice(from..to, new.iter().copied());
        load(&changed);
    }
}

/// The backup's ledger in the newest format, with a holder of shares and counters of every kind.
fn newest_ledger() -> Ledger {
    const HOLDER: Incarnation = Incarnation(1);
    let (_, mut ledger) = backup::load(BACKUP).unwrap();
    let check = Command::Decide(ResolvedRequest {
        policy_version: ledger.policy_version(),
        first: ResolvedPart {
            operation: "every_kind".into(),
            keys: Keys::new([("account", "new"), ("api_key", "new")], Vec::new()),
            cost: 1,
            ..ResolvedPart::default()
        },
        ..ResolvedRequest::default()
    });
    let mut burst = Burst::new(HOLDER, 1);
    for sequence in 1..=12 {
        let report = burst.report(&ledger).map(Command::Report);
        let batch = Batch {
            stamp: ledger.stamp(),
            format: Format::NEWEST,
            proposals: vec![Proposal {
                incarnation: HOLDER,
                sequence,
                deadline: Time::NEVER,
                commands: report.into_iter().chain([check.clone()]).collect(),
            }],
            ..Batch::default()
        };
        ledger.apply(1_000_000 + sequence, &batch, HOLDER);
    }
    assert_eq!(ledger.format(), Format::NEWEST);
    assert!(!ledger.largest_holdings().is_empty());
    ledger
}

fn load(chunk: &[u8]) {
    let mut loader = Loader::default();
    if let Ok(ledger) = loader.push(chunk).and_then(|()| loader.finish()) {
        ledger.largest_holdings();
        assert_round_trip(&ledger);
    }
}

fn assert_round_trip(ledger: &Ledger) {
    let file: Vec<u8> = backup::write(1, ledger.stamp().now, ledger.freeze(), std::iter::empty())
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
            Ok(Frame::End(_)) => envelope::encode(&Frame::End(hasher.finalize().into())),
            _ => envelope::wrap(frame),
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
    let imported = import_envoy(&[YamlFile { name, text }], false);
    assert!(!matches!(imported, Err(ImportError::Unloadable(_))));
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

/// The product's own `cargo test` runs this, so that the targets keep up with the crate.
#[test]
fn a_real_backup_is_sound_and_no_cut_of_it_upsets_a_target() {
    assert_round_trip(&backup::load(BACKUP).unwrap().1);
    assert_round_trip(&newest_ledger());
    for target in [frames, checkpoint, backup, policy, paths] {
        (0..BACKUP.len())
            .step_by(97)
            .for_each(|end| target(&BACKUP[..end]));
    }
}
