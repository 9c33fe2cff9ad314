//! A cluster whose nodes' wall clocks are set with libfaketime. Their monotonic clocks stay true.

use std::fs;

use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;

use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::process::isolated;
use crate::support::wait_until;

/// The dynamic linker expands `$LIB` to this system's library directory.
const PRELOAD: &str = "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1";

/// A cluster whose nodes each read their clock's offset from a file.
pub struct Travellers {
    pub cluster: Cluster,
    offsets: TempDir,
}

impl Travellers {
    pub fn start_at(size: usize, policy: &str, time: &str) -> Travellers {
        let travellers = Travellers::new(Cluster::new(size, policy));
        for node in &travellers.cluster.nodes {
            travellers.set_clock(node, time);
        }
        travellers.cluster.start_stopped();
        travellers
    }

    /// The clocks are right, and no node runs yet.
    pub fn new(cluster: Cluster) -> Travellers {
        let probe = isolated("env")
            .args([PRELOAD, "FAKETIME=2001-01-01 00:00:00", "date", "+%Y"])
            .output();
        assert_eq!(
            probe.unwrap().stdout,
            b"2001\n",
            "libfaketime is not installed"
        );

        let offsets = tempfile::tempdir().unwrap();
        let cluster = cluster.with_command(|name, command| {
            fs::write(offsets.path().join(name), "+0").unwrap();
            let file = format!(
                "FAKETIME_TIMESTAMP_FILE={}",
                offsets.path().join(name).display()
            );
            let wrapper = [
                "env",
                PRELOAD,
                &file,
                "FAKETIME_NO_CACHE=1",
                "FAKETIME_DONT_FAKE_MONOTONIC=1",
            ];
            command.splice(..0, wrapper.map(String::from));
        });
        Travellers { cluster, offsets }
    }

    pub fn set_clock(&self, node: &Node, time: &str) {
        let offset = Timestamp::now().duration_until(time.parse().unwrap());
        self.set_offset(node, offset.as_secs() + 1);
    }

    pub fn set_offset(&self, node: &Node, offset_s: i64) {
        // A rename, so that the node never reads half a file.
        let draft = self.offsets.path().join("draft");
        fs::write(&draft, format!("{offset_s:+}")).unwrap();
        fs::rename(draft, self.offsets.path().join(&node.name)).unwrap();
    }

    /// Sets every clock, and waits for cluster time to follow.
    pub fn travel_to(&self, time: &str) {
        for node in &self.cluster.nodes {
            self.set_clock(node, time);
        }
        let time: Timestamp = time.parse().unwrap();
        wait_until("cluster time to follow", || {
            self.cluster.running().all(|node| now_at(node) >= time)
        });
    }
}

/// The policy must have the operation `spend`.
pub fn now_at(node: &Node) -> Timestamp {
    node.check(&json!({"operation": "spend", "keys": {"account": "clock"}, "cost": 0}))
        .is(200)
        .string("/decided_at")
        .parse()
        .unwrap()
}
