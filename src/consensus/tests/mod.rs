mod cluster;
mod identity;
mod replication;
mod transport;

use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::{TempDir, tempdir};

use super::raft::{Machine, Replica};
use crate::ledger::Incarnation;
use crate::storage::{Directory, Identity, Store, Types};

struct Fresh;

impl StoreBuilder<Types, Store, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Store, Machine), StorageError<Types>> {
        let root = tempdir().unwrap();
        let (directory, _) = Directory::claim(root.path()).unwrap();
        let identity = Identity {
            node: 0,
            ..Identity::new("n1".into())
        };
        let directory = Arc::new(directory);
        let store = Store::create(directory.clone(), &identity).unwrap();
        let replica = Replica::new(
            Default::default(),
            crate::storage::Journal::open(root.path()).unwrap(),
            &Default::default(),
            Incarnation(0),
            Box::new(|_| {}),
        );
        let machine = Machine::new(0, Arc::new(replica), store.clone(), directory);
        Ok((root, store, machine))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}
