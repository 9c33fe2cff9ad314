use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::RaftLogReader;
use openraft::storage::{IOFlushed, RaftLogStorage};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::{TempDir, tempdir};

use super::records::{RecordStore, Row};
use super::*;
use crate::ledger::Format;
use crate::ledger::{Ledger, codec};

const VOTE: Vote = Vote {
    term: 3,
    node: 7,
    elected: true,
};

fn open(path: &Path) -> Result<Store, Error> {
    let (directory, stored) = Directory::claim(path)?;
    let new = Identity::new("n1".into());
    match stored {
        Some(identity) => Store::open(Arc::new(directory), &identity),
        None => Store::create(Arc::new(directory), &new),
    }
}

fn refusal(path: &Path) -> String {
    open(path).err().expect("the start is refused").to_string()
}

fn position(term: u64, index: u64) -> LogId {
    LogId {
        term,
        leader: 7,
        index,
    }
}

fn record(term: u64, index: u64, bytes: usize) -> Entry {
    Entry {
        log_id: position(term, index),
        payload: Payload::Batch(EncodedBatch(vec![index as u8; bytes].into())),
    }
}

async fn append(store: &mut Store, records: &[Entry]) {
    let entries: Vec<RaftEntry> = records.iter().cloned().map(RaftEntry::from).collect();
    store.append(entries, IOFlushed::noop()).await.unwrap();
    store.synced().await.unwrap();
}

async fn log(store: &mut Store) -> Vec<Entry> {
    let entries = store.try_get_log_entries(..).await.unwrap();
    entries.into_iter().map(Entry::from).collect()
}

async fn checkpoint(store: &Store, root: &Path, index: u64) -> Arc<Checkpoint> {
    let meta = SnapshotMeta {
        last: Some(position(1, index)),
        ..SnapshotMeta::default()
    };
    let mut draft = Draft::begin(root, meta).unwrap();
    Ledger::default()
        .freeze()
        .for_each(|chunk| draft.push(&chunk).unwrap());
    let checkpoint = Arc::new(draft.finish().unwrap());
    store.adopt(checkpoint.clone()).await.unwrap();
    checkpoint
}

/// A closed directory with a vote, a checkpoint at 20, and the entries 11 to 39.
async fn used_directory() -> (TempDir, Vec<Entry>) {
    let root = tempdir().unwrap();
    let mut store = open(root.path()).unwrap();
    store.save_vote(&VOTE.into()).await.unwrap();
    let records: Vec<_> = (0..40)
        .map(|index| record(1, index, 300 * index as usize))
        .collect();
    append(&mut store, &records[..30]).await;
    checkpoint(&store, root.path(), 20).await;
    store.purge(position(1, 10).into()).await.unwrap();
    append(&mut store, &records[30..]).await;
    store.close().await;
    (root, records[11..].to_vec())
}

fn files(root: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(root)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// What a crash at this moment would leave, in a place that no open store has locked.
fn copy_of(root: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    for file in files(root) {
        let target = copy.path().join(file.strip_prefix(root).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(file, target).unwrap();
    }
    copy
}

/// Damages a copy, and says whether it was refused. If not, it must hold all that it did before.
async fn survives_or_refuses(
    root: &Path,
    records: &[Entry],
    file: &Path,
    damage: impl FnOnce(&Path),
) -> bool {
    let copy = copy_of(root);
    damage(&copy.path().join(file.strip_prefix(root).unwrap()));
    let start = || {
        open(copy.path()).and_then(|store| {
            store
                .checkpoint()
                .expect("the checkpoint is there")
                .load()?;
            Ok(store)
        })
    };
    match start() {
        Ok(mut store) => {
            assert_eq!(log(&mut store).await, records, "{file:?}");
            assert_eq!(store.vote(), Some(VOTE), "{file:?}");
            store.close().await;
            false
        }
        Err(error) => {
            assert!(
                matches!(error.fault, Fault::Damaged(_)),
                "{file:?}: {error}"
            );
            assert!(start().is_err(), "{file:?} passed at the second start");
            true
        }
    }
}

#[tokio::test]
async fn a_restart_finds_the_vote_the_log_and_the_checkpoint() {
    let (mut root, records) = used_directory().await;
    for _ in 0..2 {
        root = copy_of(root.path());
        let mut store = open(root.path()).unwrap();
        assert_eq!(store.vote(), Some(VOTE));
        assert_eq!(log(&mut store).await, records);
        assert_eq!(store.checkpoint().unwrap().meta().index(), 20);
        store.close().await;
    }
}

#[tokio::test]
async fn a_truncated_log_is_not_taken_for_a_damaged_one() {
    let (root, records) = used_directory().await;
    let root = copy_of(root.path());
    let mut store = open(root.path()).unwrap();
    store
        .truncate_after(Some(position(1, 24).into()))
        .await
        .unwrap();
    store.synced().await.unwrap();
    append(&mut store, &[record(2, 25, 10)]).await;
    store.close().await;
    let expected = [&records[..14], &[record(2, 25, 10)]].concat();
    assert_eq!(
        log(&mut open(copy_of(root.path()).path()).unwrap()).await,
        expected
    );
}

#[tokio::test]
async fn an_entry_that_a_crash_cut_short_is_dropped() {
    let (root, records) = used_directory().await;
    let root = copy_of(root.path());
    let shelf = RecordStore::open(&root.path().join("log")).unwrap();
    let sealed = envelope::encode(&record(1, 40, 20_000));
    shelf
        .put(Row::Entries, 40, &sealed[..12_000], |_| Ok(()))
        .unwrap();
    shelf.sync().unwrap();

    let root = copy_of(root.path());
    let mut store = open(root.path()).unwrap();
    assert_eq!(log(&mut store).await, records);
    // Exactly one part long, so that a part left over would be read with it.
    let mut sizes = 3900..4000;
    let next = sizes.find(|&bytes| envelope::encode(&record(2, 40, bytes)).len() == 4000);
    let next = record(2, 40, next.unwrap());
    append(&mut store, std::slice::from_ref(&next)).await;
    store.close().await;
    let mut store = open(copy_of(root.path()).path()).unwrap();
    assert_eq!(log(&mut store).await.last(), Some(&next));
}

#[tokio::test]
async fn large_entries_and_checkpoints_leave_nothing_in_blobs() {
    let root = tempdir().unwrap();
    let mut store = open(root.path()).unwrap();
    // More than the store keeps in memory, so that the first are read back from the disk.
    let records: Vec<_> = (0..5).map(|index| record(1, index, 4 << 20)).collect();
    append(&mut store, &records).await;
    assert!(log(&mut store).await == records);
    assert_eq!(store.limited_get_log_entries(0, 5).await.unwrap().len(), 1);

    let mut draft = Draft::begin(root.path(), SnapshotMeta::default()).unwrap();
    let chunks = [vec![1; 6 << 20], vec![2; 256 << 10], vec![3; 256 << 10]];
    chunks.iter().for_each(|chunk| draft.push(chunk).unwrap());
    let checkpoint = draft.finish().unwrap();
    assert!(
        (0..)
            .zip(&chunks)
            .all(|(number, chunk)| checkpoint.chunk(number).unwrap() == chunk)
    );

    store
        .truncate_after(Some(position(1, 3).into()))
        .await
        .unwrap();
    store.purge(position(1, 1).into()).await.unwrap();
    append(&mut store, &[record(2, 4, 4 << 20)]).await;
    store.close().await;
    let mut blobs = files(root.path());
    blobs.retain(|file| file.parent().unwrap().ends_with("blobs"));
    assert_eq!(blobs, Vec::<PathBuf>::new());
}

async fn until_removed(folder: &Path) {
    let removed = async {
        while folder.exists() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(30), removed)
        .await
        .unwrap();
}

/// A closed directory with a vote, the entries 11 to 39 in its first volume and 40 to 44 in a second.
async fn directory_of_two_volumes() -> (TempDir, Vec<Entry>) {
    let root = tempdir().unwrap();
    let mut store = open(root.path()).unwrap();
    store.save_vote(&VOTE.into()).await.unwrap();
    let records = Vec::from_iter((0..45).map(|index| record(1, index, 30_000)));
    append(&mut store, &records[..40]).await;
    checkpoint(&store, root.path(), 20).await;
    store.purge(position(1, 10).into()).await.unwrap();
    store.close().await;
    assert!(root.path().join("volumes").exists());

    let root = copy_of(root.path());
    let mut store = open(root.path()).unwrap();
    append(&mut store, &records[40..]).await;
    store.close().await;
    (root, records[11..].to_vec())
}

#[tokio::test]
async fn a_volume_goes_once_a_purge_has_passed_its_end() {
    let (root, records) = directory_of_two_volumes().await;
    let root = copy_of(root.path());
    let mut store = open(root.path()).unwrap();
    assert!(log(&mut store).await == records);
    let replaced = root
        .path()
        .join(store.checkpoint().unwrap().manifest.folder());
    checkpoint(&store, root.path(), 42).await;
    until_removed(&replaced).await;
    store.purge(position(1, 38).into()).await.unwrap();
    assert!(log(&mut store).await == records[28..]);

    store.purge(position(1, 39).into()).await.unwrap();
    until_removed(&root.path().join("log")).await;
    store.close().await;
    let mut store = open(copy_of(root.path()).path()).unwrap();
    assert_eq!(store.vote(), Some(VOTE));
    assert!(log(&mut store).await == records[29..]);
}

#[tokio::test]
async fn a_truncation_into_the_older_volume_holds_whatever_becomes_of_that() {
    let (before, records) = directory_of_two_volumes().await;
    for end in [38, 40, 42] {
        let root = copy_of(before.path());
        let mut store = open(root.path()).unwrap();
        let last = position(1, 35).into();
        store.truncate_after(Some(last)).await.unwrap();
        let rewritten = Vec::from_iter((36..end).map(|index| record(2, index, 10)));
        append(&mut store, &rewritten).await;
        let (crashed, unchanged) = (copy_of(root.path()), copy_of(before.path()));
        // Damage makes sled forget its latest writes.
        fs::remove_dir_all(crashed.path().join("log")).unwrap();
        fs::rename(unchanged.path().join("log"), crashed.path().join("log")).unwrap();
        let found = log(&mut open(crashed.path()).unwrap()).await;
        assert!(found == [&records[..25], &rewritten].concat(), "{end}");
    }
}

#[tokio::test]
async fn a_lost_volume_or_index_of_volumes_is_refused() {
    let (root, records) = directory_of_two_volumes().await;
    let mut vital = files(root.path());
    vital.retain(|file| file.ends_with("db") || file.ends_with("volumes"));
    assert_eq!(vital.len(), 4);
    let damages: [fn(&Path); 2] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, []).unwrap(),
    ];
    for (file, damage) in vital.iter().flat_map(|file| damages.map(|it| (file, it))) {
        let is_refused = survives_or_refuses(root.path(), &records, file, damage).await;
        assert!(is_refused, "{file:?}");
    }
}

#[tokio::test]
async fn a_volume_that_a_crash_left_unfinished_is_removed() {
    let (root, records) = used_directory().await;
    let root = copy_of(root.path());
    let unfinished = root.path().join("log-0123456789abcdef");
    let foreign = root.path().join("log-archive");
    fs::create_dir(&unfinished).unwrap();
    fs::create_dir(&foreign).unwrap();
    assert_eq!(log(&mut open(root.path()).unwrap()).await, records);
    assert!(!unfinished.exists() && foreign.exists());
}

#[tokio::test]
async fn a_replaced_checkpoint_lasts_while_it_is_read() {
    let root = tempdir().unwrap();
    let store = open(root.path()).unwrap();
    let first = checkpoint(&store, root.path(), 10).await;
    let folder = root.path().join(first.manifest.folder());
    checkpoint(&store, root.path(), 30).await;
    checkpoint(&store, root.path(), 20).await;
    assert_eq!(store.checkpoint().unwrap().meta().index(), 30);
    first.load().unwrap();
    drop(first);
    until_removed(&folder).await;
}

#[tokio::test]
async fn a_checkpoint_that_a_crash_left_unfinished_is_removed() {
    let (root, _) = used_directory().await;
    let mut draft = Draft::begin(root.path(), SnapshotMeta::default()).unwrap();
    draft.push(b"half").unwrap();
    let root = copy_of(root.path());
    let store = open(root.path()).unwrap();
    assert_eq!(store.checkpoint().unwrap().meta().index(), 20);
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 4);
}

#[tokio::test]
async fn a_cut_emptied_or_deleted_file_is_refused_unless_nothing_is_lost() {
    let (root, records) = used_directory().await;
    let damages: [fn(&Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, []).unwrap(),
        |file| {
            let bytes = fs::read(file).unwrap();
            fs::write(file, &bytes[..bytes.len() / 2]).unwrap();
        },
    ];
    for file in files(root.path()) {
        let is_vital = ["identity", "floor", "db"]
            .iter()
            .any(|name| file.ends_with(name));
        for damage in damages {
            let is_refused = survives_or_refuses(root.path(), &records, &file, damage).await;
            assert!(is_refused || !is_vital, "{file:?}");
        }
    }
}

#[tokio::test]
async fn a_flipped_bit_is_refused_unless_nothing_is_lost() {
    let (fresh, records) = used_directory().await;
    // A start gives sled a summary of its file, which changes how it reads the rest.
    let restarted = copy_of(fresh.path());
    open(restarted.path()).unwrap().close().await;
    let mut random = StdRng::seed_from_u64(1);
    let mut refusals = 0;
    for root in [fresh.path(), restarted.path()] {
        for file in files(root) {
            let is_ours = file.parent() == Some(root);
            for _ in 0..if file.ends_with("db") { 8 } else { 2 } {
                let flip = |file: &Path| {
                    let mut bytes = fs::read(file).unwrap();
                    let at = random.random_range(0..bytes.len());
                    bytes[at] ^= 1 << random.random_range(0..8);
                    fs::write(file, bytes).unwrap();
                };
                let is_refused = survives_or_refuses(root, &records, &file, flip).await;
                assert!(is_refused || !is_ours, "{file:?}");
                refusals += usize::from(is_refused && !is_ours);
            }
        }
    }
    assert!(refusals > 0);
}

#[tokio::test]
async fn an_older_log_or_another_nodes_is_refused() {
    let (older, _) = used_directory().await;
    let (foreign, _) = used_directory().await;
    let newer = copy_of(older.path());
    let mut store = open(newer.path()).unwrap();
    append(&mut store, &[record(1, 40, 10)]).await;
    store.close().await;
    for (source, cause) in [(older, "synced up to entry 40"), (foreign, "another node")] {
        let (target, source) = (copy_of(newer.path()), copy_of(source.path()));
        fs::remove_dir_all(target.path().join("log")).unwrap();
        fs::rename(source.path().join("log"), target.path().join("log")).unwrap();
        assert!(
            refusal(target.path()).contains(cause),
            "{}",
            refusal(target.path())
        );
    }
}

#[test]
fn a_directory_in_use_is_refused() {
    let root = tempdir().unwrap();
    let _store = open(root.path()).unwrap();
    assert!(refusal(root.path()).contains("in use by another process"));
}

#[test]
fn only_an_empty_folder_becomes_a_data_directory() {
    let root = tempdir().unwrap();
    fs::create_dir(root.path().join("lost+found")).unwrap();
    fs::write(root.path().join(".DS_Store"), "").unwrap();
    fs::create_dir(root.path().join("log")).unwrap();
    assert!(refusal(root.path()).contains("holds \"log\", but no Quorate data"));
    fs::remove_dir(root.path().join("log")).unwrap();
    open(root.path()).unwrap();
}

#[tokio::test]
async fn a_creation_that_a_crash_cut_short_starts_over() {
    let root = tempdir().unwrap();
    open(root.path()).unwrap().close().await;
    let root = copy_of(root.path());
    fs::rename(
        root.path().join("identity"),
        root.path().join("identity.creating"),
    )
    .unwrap();
    fs::write(root.path().join("log/db"), "torn").unwrap();
    assert_eq!(open(root.path()).unwrap().vote(), None);
}

#[test]
fn a_later_format_is_named_as_such() {
    let root = tempdir().unwrap();
    let sealed = envelope::wrap_as(Format(3), b"anything");
    fs::write(root.path().join("identity"), sealed).unwrap();
    assert!(refusal(root.path()).contains("has format 3"));
}

#[test]
fn the_bytes_of_format_1_stay_as_they_are() {
    let identity = Identity {
        node: 7,
        name: "n1".into(),
        cluster: Some(Cluster {
            id: 9,
            founders: [("n1".into(), 7)].into(),
            is_restored: false,
        }),
        state: MemberState::Member,
        kept_by_peers: [(8, 5)].into(),
    };
    assert_eq!(
        codec::encode(&identity),
        b"\x07\x02n1\x01\x09\x01\x02n1\x07\x00\x01\x01\x08\x05"
    );
    assert_eq!(codec::encode(&record(3, 5, 2)), [3, 7, 5, 1, 2, 5, 5]);
    assert_eq!(codec::encode(&VOTE), [3, 7, 1]);
    assert_eq!(
        envelope::wrap_as(Format::ONE, b""),
        [0x79, 0xb8, 0xf8, 0x99, 1, 0, 0, 0]
    );
}

#[test]
fn a_recovery_that_was_cut_short_is_finished_by_the_next_claim() {
    let root = tempdir().unwrap();
    for name in ["recovering", "floor"] {
        fs::write(root.path().join(name), name).unwrap();
    }
    let (directory, identity) = Directory::claim(root.path()).unwrap();
    assert!(identity.is_none() && directory.is_restored());
    assert!(!root.path().join("floor").exists());
}

#[test]
fn a_backup_of_a_later_format_is_refused_as_that() {
    let sealed = envelope::wrap_as(Format(3), b"anything");
    let length = (sealed.len() as u32).to_le_bytes();
    let file = [&b"Quorate backup\n"[..], &length, &sealed].concat();
    let flaw = super::backup::load(&file[..]).err().unwrap().to_string();
    assert!(flaw.contains("has format 3"), "{flaw}");
}

#[test]
fn the_largest_membership_fits_the_one_part_that_a_manifest_may_take() {
    use crate::wire::names::{MAX_ADDRESS_BYTES, MAX_NAME_BYTES};
    let member = super::Member {
        name: "n".repeat(MAX_NAME_BYTES),
        address: "a".repeat(MAX_ADDRESS_BYTES),
        ..Default::default()
    };
    let nodes = (0..15).map(|number| (u64::MAX - number, member.clone()));
    let nodes: std::collections::BTreeMap<_, _> = nodes.collect();
    let joint = vec![nodes.keys().copied().collect(); 2];
    let last = Some(LogId {
        term: u64::MAX,
        leader: u64::MAX,
        index: u64::MAX,
    });
    let membership = (&openraft::Membership::new(joint, nodes).unwrap()).into();
    let root = tempdir().unwrap();
    let draft = Draft::begin(
        root.path(),
        SnapshotMeta {
            last,
            membership_at: last,
            membership,
        },
    )
    .unwrap();
    // Its counts of chunks and bytes, and its checksum, may yet grow by this much.
    assert!(envelope::encode(&draft.finish().unwrap().manifest).len() + 20 < 4000);
}

#[test]
fn a_roster_with_a_voter_that_is_no_member_does_not_decode() {
    let bytes = codec::encode(&(vec![vec![7_u64]], Vec::<u64>::new()));
    assert!(codec::decode::<super::Membership>(&bytes).is_err());
}

#[test]
fn an_operators_own_folder_named_log_is_no_segment() {
    let root = tempdir().unwrap();
    fs::create_dir_all(root.path().join("log/db")).unwrap();
    assert!(!layout::is_segment(root.path(), "log"));
    assert!(refusal(root.path()).contains("but no Quorate data"));
}
