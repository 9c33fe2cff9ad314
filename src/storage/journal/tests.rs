use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::ledger::tests::{DAY, HOUR, MINUTE, Scene, part};
use crate::ledger::{Append, Manifest, Recording, ResolvedRequest, Segment, Time};
use crate::storage::layout;

const POLICY: &str = "[limits]
a = { kind = 'quota', limit = 'unlimited', period = 'day', per = ['account'] }
b = { kind = 'quota', limit = 'unlimited', period = 'day', per = ['account'] }
[operations]
a.limits = ['a']
b.limits = ['b']
[journal]
max_bytes = '640KiB'";

const CHARGES: u64 = 1200;

const ALL: Query = Query {
    after: 0,
    account: None,
    name: None,
    from: Time(0),
    to: Time::NEVER,
    most: usize::MAX,
};

/// What a ledger made of some traffic: several segments, of several pages each.
struct Traffic {
    /// The account, the quota and the time of each charge. Its units are its number.
    sent: Vec<(String, &'static str, Time)>,
    /// One for each charge.
    appended: Vec<Append>,
    manifest: Manifest,
    /// As it was after half of them.
    earlier: Manifest,
}

static TRAFFIC: LazyLock<Traffic> = LazyLock::new(|| {
    let (mut scene, mut random) = (Scene::new(POLICY), StdRng::seed_from_u64(1));
    let (mut sent, mut earlier) = (Vec::new(), Manifest::default());
    for number in 1..=CHARGES {
        let account = format!(
            "{}",
            random.random_range(0..200_u32) >> random.random_range(0..8)
        );
        let name = *["a", "a", "b"].choose(&mut random).unwrap();
        let back_ms = DAY * u64::from(random.random_ratio(1, 150));
        let at = scene.wait(MINUTE).now.minus(back_ms);
        let request = ResolvedRequest {
            first: part(name, &[("account", &account)], number),
            record: Some(Recording { at: Some(at) }),
            ..scene.request(0)
        };
        scene.decide(request).unwrap();
        sent.push((account, name, at));
        if number == CHARGES / 2 {
            earlier = scene.ledger.journal().clone();
        }
    }
    let manifest = scene.ledger.journal().clone();
    assert!(manifest.segments.len() >= 3 && manifest.dropped() == 0);
    Traffic {
        sent,
        appended: scene.appended,
        manifest,
        earlier,
    }
});

fn segments() -> Vec<Segment> {
    TRAFFIC.manifest.segments.iter().copied().collect()
}

/// With all the traffic, and if asked with all but the last segment sealed.
fn written(is_sealed: bool) -> (TempDir, Journal) {
    let root = tempdir().unwrap();
    let journal = Journal::open(root.path()).unwrap();
    journal.append(TRAFFIC.appended.clone());
    journal.flush().unwrap();
    for segment in segments().iter().rev().skip(1).filter(|_| is_sealed) {
        journal.seal(segment).unwrap();
    }
    (root, journal)
}

fn path(root: &TempDir, segment: &Segment, extension: &str) -> PathBuf {
    let name = format!("{:016x}.{extension}", segment.first);
    root.path().join(layout::JOURNAL).join(name)
}

fn change(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn contents(root: &TempDir) -> Vec<Vec<u8>> {
    let read = |segment| fs::read(path(root, segment, "charges")).unwrap();
    segments().iter().map(read).collect()
}

/// The numbers that are found, and the last number of the hole that stopped the search.
fn read(journal: &Journal, manifest: &Manifest, query: &Query) -> (Vec<u64>, Option<u64>) {
    let found = search(journal, manifest, &Default::default(), query).unwrap();
    let numbers = found.lines.iter().map(|line| {
        assert_eq!(line.charge.quotas[0].1, line.number as i64);
        line.number
    });
    (numbers.collect(), found.hole.map(|it| it.last))
}

fn assert_whole(journal: &Journal) {
    let all = Vec::from_iter(1..=CHARGES);
    assert_eq!(read(journal, &TRAFFIC.manifest, &ALL), (all, None));
    assert!(segments().iter().all(|it| journal.holes(it).is_empty()));
}

fn mend(journal: &Journal, peer: &Journal) {
    for segment in segments() {
        for hole in journal.holes(&segment) {
            let piece = peer.piece(segment.first, hole).unwrap().unwrap();
            assert!(journal.fill(&piece).unwrap());
        }
    }
}

#[test]
fn a_search_in_pages_gives_what_a_naive_filter_does() {
    let (random, start) = (&mut StdRng::seed_from_u64(2), TRAFFIC.sent[0].2.minus(DAY));
    let [(_first, plain), (root, _)] = [false, true].map(written);
    let journals = [plain, Journal::open(root.path()).unwrap()];
    for round in 0..80 {
        let from = start.plus(random.random_range(0..44 * 60) * MINUTE);
        let mut query = Query {
            after: random.random_range(0..CHARGES) >> random.random_range(0..12),
            account: (round % 4 > 0).then(|| TRAFFIC.sent[round].0.as_str().into()),
            name: (round % 3 == 0).then(|| "b".to_owned()),
            from,
            to: from.plus(random.random_range(1..30) * HOUR),
            most: random.random_range(1..90),
        };
        // A reader's manifest may be older than the index.
        let manifest = [&TRAFFIC.manifest, &TRAFFIC.earlier][usize::from(round % 5 == 0)];
        let naive = (query.after + 1..=manifest.charges).filter(|number| {
            let (account, name, at) = &TRAFFIC.sent[*number as usize - 1];
            (query.account.as_deref()).is_none_or(|it| it == account.as_str())
                && query.name.as_deref().is_none_or(|it| it == *name)
                && (query.from..query.to).contains(at)
        });
        let (naive, mut numbers) = (Vec::from_iter(naive), Vec::new());
        while query.after < manifest.charges {
            let found =
                search(&journals[round % 2], manifest, &Default::default(), &query).unwrap();
            assert!(found.hole.is_none() && found.lines.len() <= query.most);
            assert!(found.lines.len() == query.most || found.passed == manifest.charges);
            numbers.extend(found.lines.iter().map(|it| it.number));
            query.after = found.passed;
        }
        assert_eq!(numbers, naive, "{query:?}");
    }
}

#[test]
fn a_replay_mends_a_torn_tail_and_writes_the_same_bytes() {
    let (root, _) = written(true);
    let (before, last) = (contents(&root), segments().pop().unwrap());
    change(&path(&root, &last, "charges"), |it| {
        it.truncate(it.len() - 5)
    });
    let journal = Journal::open(root.path()).unwrap();
    let torn = TRAFFIC.appended.last().unwrap().offset..last.bytes;
    assert_eq!(journal.holes(&last), [torn]);
    assert_eq!(
        read(&journal, &TRAFFIC.manifest, &ALL),
        (Vec::from_iter(1..CHARGES), Some(CHARGES))
    );
    journal.append(TRAFFIC.appended[100..].to_vec());
    assert_whole(&journal);
    assert!(contents(&root) == before);
}

#[test]
fn a_flipped_bit_is_reported_and_not_skipped_and_a_peer_mends_it() {
    let (peers, peer) = written(false);
    let (segment, damaged) = (segments()[1], segments()[1].first + 150);
    let offset = TRAFFIC.appended[damaged as usize - 1].offset as usize;
    // In the mark, the length, the checksum and the charge.
    for (is_sealed, byte) in [(false, 0), (true, 1), (false, 6), (true, 30)] {
        let (root, journal) = written(is_sealed);
        let file = path(&root, &segment, "charges");
        change(&file, |it| it[offset + byte] ^= 4);
        assert_eq!(
            read(&journal, &TRAFFIC.manifest, &ALL),
            (Vec::from_iter(1..damaged), Some(damaged))
        );
        let past = Query {
            after: damaged,
            ..ALL
        };
        assert_eq!(
            read(&journal, &TRAFFIC.manifest, &past),
            (Vec::from_iter(damaged + 1..=CHARGES), None)
        );
        mend(&journal, &peer);
        assert_whole(&journal);
        assert!(contents(&root) == contents(&peers));
    }
}

#[test]
fn a_damaged_index_is_made_anew() {
    let ((root, _), segment) = (written(true), segments()[0]);
    let file = path(&root, &segment, "index");
    let before = fs::read(&file).unwrap();
    for length in [0, before.len() / 2] {
        change(&file, |it| it.truncate(length));
        let journal = Journal::open(root.path()).unwrap();
        assert_whole(&journal);
        assert!(!journal.is_sealed(&segment));
        journal.seal(&segment).unwrap();
        assert!(fs::read(&file).unwrap() == before);
    }
}

#[test]
fn what_a_snapshot_passed_over_is_a_hole_until_it_is_fetched() {
    let ((peers, peer), root) = (written(true), tempdir().unwrap());
    let (journal, resumed) = (Journal::open(root.path()).unwrap(), segments()[2].first + 9);
    journal.append(TRAFFIC.appended[..10].to_vec());
    journal.append(TRAFFIC.appended[resumed as usize..].to_vec());
    journal.sync().unwrap();
    let journal = Journal::open(root.path()).unwrap();
    assert_eq!(
        read(&journal, &TRAFFIC.manifest, &ALL),
        (Vec::from_iter(1..=10), Some(segments()[0].last))
    );
    let absent = segments()[1];
    let nothing = journal.piece(absent.first, 0..absent.bytes).unwrap();
    assert_eq!(nothing, None);
    let mut spoilt = TRAFFIC.appended[10].clone();
    spoilt.bytes[20] ^= 1;
    assert!(!journal.fill(&spoilt).unwrap());

    mend(&journal, &peer);
    assert_whole(&journal);
    assert!(contents(&root) == contents(&peers));
}

#[test]
fn a_write_that_fails_under_a_reader_loses_nothing() {
    let root = tempdir().unwrap();
    let (journal, blocked) = (Journal::open(root.path()).unwrap(), segments()[1]);
    fs::create_dir_all(path(&root, &blocked, "charges")).unwrap();
    journal.append(TRAFFIC.appended[..1000].to_vec());
    let error = search(&journal, &TRAFFIC.manifest, &Default::default(), &ALL).unwrap_err();
    assert!(error.to_string().contains("journal cannot be written"));
    journal.append(TRAFFIC.appended[1000..].to_vec());
    assert!(journal.sync().is_err());
    fs::remove_dir(path(&root, &blocked, "charges")).unwrap();
    journal.sync().unwrap();
    assert_whole(&Journal::open(root.path()).unwrap());
}

#[test]
fn pruning_waits_only_for_the_readers_that_began_before_a_segment_was_dropped() {
    let (root, journal) = written(true);
    let prune = |segment: usize| {
        journal.prune([segments()[segment].last, 0]).unwrap();
        let is_gone = |it: &&Segment| {
            let files = ["charges", "index"].map(|extension| path(&root, it, extension));
            !files.iter().any(|it| it.exists())
        };
        segments().iter().filter(is_gone).count()
    };
    let first = journal.pin();
    assert_eq!(prune(0), 0);
    assert_whole(&journal);
    let second = journal.pin();
    drop(first);
    assert_eq!(prune(1), 1);
    drop(second);
    assert_eq!(prune(1), 2);
    assert_eq!(prune(segments().len() - 1), segments().len());
}

#[test]
fn cutting_back_leaves_nothing_that_the_manifest_has_not_come_to() {
    let (root, journal) = written(true);
    journal.cut_back(&TRAFFIC.earlier).unwrap();
    let (kept, last) = (CHARGES / 2, TRAFFIC.earlier.segments.len() - 1);
    for journal in [journal, Journal::open(root.path()).unwrap()] {
        assert_eq!(
            read(&journal, &TRAFFIC.manifest, &ALL),
            (Vec::from_iter(1..=kept), Some(segments()[last].last))
        );
        assert!(!path(&root, &segments()[last + 1], "charges").exists());
        assert!(!journal.is_sealed(&segments()[last]));
    }
    let journal = Journal::open(root.path()).unwrap();
    journal.append(TRAFFIC.appended[kept as usize..].to_vec());
    assert_whole(&journal);
}
