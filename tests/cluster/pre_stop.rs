//! `quorate pre-stop`, which keeps a rolling update from taking the quorum.

use std::path::PathBuf;

use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::process::{Process, quorate, read_log};
use crate::support::wait_until;

const POLICY: &str = r#"
limits.stock = { kind = "quota", limit = 10, period = "forever" }
operations.take = { limits = ["stock"] }
"#;

struct Hook {
    process: Process,
    log: PathBuf,
}

impl Hook {
    fn start(node: &Node, delay: &str) -> Hook {
        let log = node
            .data_dir
            .with_extension(rand::random::<u32>().to_string());
        let mut command = quorate();
        command.args(["pre-stop", "--url", &node.address, "--delay", delay]);
        let process = Process::spawn(&mut command, &log);
        Hook { process, log }
    }

    #[track_caller]
    fn waits(&mut self, reason: &str) {
        wait_until(reason, || {
            let exit = self.process.exit_status();
            assert!(exit.is_none(), "{}", read_log(&self.log));
            read_log(&self.log).contains(reason)
        });
    }

    #[track_caller]
    fn ends(mut self, code: i32, reason: &str) {
        let (status, log) = (self.process.wait(), read_log(&self.log));
        assert!(status.code() == Some(code) && log.contains(reason), "{log}");
    }
}

#[test]
fn it_waits_while_the_quorum_needs_the_node() {
    let cluster = Cluster::start(3, POLICY);
    Hook::start(&cluster[2], "0").ends(0, "the others keep a quorum");

    // The member stops during the delay, as when a drain and an update meet.
    let mut hook = Hook::start(&cluster[2], "5s");
    cluster[0].kill();
    hook.waits("the quorum needs n3 while it lacks n1");
    let mut later = Hook::start(&cluster[1], "0");
    later.waits("the quorum needs n2 while it lacks n1");
    cluster.start_stopped();
    hook.ends(0, "the others keep a quorum");
    later.ends(0, "the others keep a quorum");
}

#[test]
fn two_that_wait_for_the_same_member_stop_one_after_the_other() {
    let cluster = Cluster::start(3, POLICY);
    cluster[2].kill();
    let [mut first, mut second] = [0, 1].map(|node| Hook::start(&cluster[node], "1ms"));
    first.waits("the quorum needs n1 while it lacks n3");
    second.waits("the quorum needs n2 while it lacks n3");
    cluster[2].spawn();
    first.ends(0, "the others keep a quorum");
    cluster[0].kill();
    second.waits("the quorum needs n2 while it lacks n1");
}

#[test]
fn it_does_not_wait_for_ever_where_there_is_no_quorum_to_keep() {
    let lone = Cluster::start(1, POLICY);
    Hook::start(&lone[0], "0").ends(0, "a cluster this small");

    let cluster = Cluster::start(3, POLICY);
    cluster[0].kill();
    cluster[1].kill();
    let (dead, cut_off) = (
        Hook::start(&cluster[0], "0"),
        Hook::start(&cluster[2], "1h"),
    );
    dead.ends(1, &cluster[0].address);
    cut_off.ends(0, "it is in no quorum");
}
