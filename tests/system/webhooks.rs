//! A webhook's timestamp while clocks are wrong. Receivers refuse one that is minutes off.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use jiff::Timestamp;
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::{wait_for, wait_until};
use crate::travellers::Travellers;

struct Site {
    clocks: Travellers,
    receiver: TcpListener,
}

impl Site {
    fn start(size: usize) -> Site {
        let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
        receiver.set_nonblocking(true).unwrap();
        let policy = format!(
            "limits.units = {{ kind = 'quota', limit = 1, period = 'month', per = ['account'] }}
            operations.spend.limits = ['units']
            notify.url = 'http://{}'",
            receiver.local_addr().unwrap()
        );
        let cluster = Cluster::new(size, &policy).with_command(|_, command| {
            command.push(format!("--webhook-secret=whsec_{}", "A".repeat(32)));
        });
        let clocks = Travellers::new(cluster);
        clocks.cluster.start_stopped();
        Site { clocks, receiver }
    }

    #[track_caller]
    fn assert_an_event_has_the_real_time(&self, account: &str) {
        let spend = json!({"operation": "spend", "keys": {"account": account}});
        self.clocks.cluster[0].check(&spend).is(200);
        let (mut stream, _) = wait_for("a webhook", || self.receiver.accept().ok());
        let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let sent = lines.find_map(|line| line.strip_prefix("webhook-timestamp: ")?.parse().ok());
        let off_s = Timestamp::now().as_second().abs_diff(sent.unwrap());
        assert!(off_s < 60, "it is {off_s} s off");
        write!(stream, "HTTP/1.1 204 \r\nconnection: close\r\n\r\n").unwrap();
        wait_until("an empty outbox", || {
            self.clocks.cluster[0].status()["notify"]["waiting"] == 0
        });
    }
}

#[test]
fn a_webhook_has_the_real_time_once_clocks_are_right_again() {
    for (size, ahead_s) in [(1, 3600), (3, 1800)] {
        let site = Site::start(size);
        let nodes = &site.clocks.cluster.nodes;
        nodes
            .iter()
            .for_each(|node| site.clocks.set_offset(node, ahead_s));
        wait_until("cluster time to follow", || {
            let at: Timestamp = nodes[0].get("/v1/overview").string("/at").parse().unwrap();
            at.as_second() > Timestamp::now().as_second() + ahead_s - 60
        });
        nodes
            .iter()
            .for_each(|node| site.clocks.set_offset(node, 0));
        site.assert_an_event_has_the_real_time("a");
    }
}

#[test]
fn a_webhook_has_the_real_time_though_the_leaders_clock_is_wrong() {
    let site = Site::start(3);
    let leader = site.clocks.cluster.leader();
    for offset_s in [3600, -3600] {
        site.clocks.set_offset(leader, offset_s);
        wait_until("the skew to show", || {
            let metrics = leader.get("/metrics").text;
            let skew = |line: &str| {
                line.strip_prefix("quorate_clock_skew_seconds ")?
                    .parse()
                    .ok()
            };
            let skew_s: Option<f64> = metrics.lines().find_map(skew);
            skew_s.is_some_and(|skew_s| (skew_s as i64).abs_diff(offset_s) < 60)
        });
        site.assert_an_event_has_the_real_time(&offset_s.to_string());
    }
}
