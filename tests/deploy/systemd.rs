//! cluster/systemd/: the unit is analysed, and run by systemd on three hosts.

use std::fs;
use std::process::Command;

use crate::common::{
    Api, NEXT_TOKEN, POLICY, assert_guarded_cluster, read_shipped, run, shipped, write_secrets,
};
use crate::host::Network;
use crate::load::{Load, leader};
use crate::support::machine::Turn;
use crate::support::process::QUORATE;
use crate::support::wait_until;

const UNIT: &str = "cluster/systemd/quorate.service";

#[test]
fn the_unit_verifies_without_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("quorate.service");
    let unit = read_shipped(UNIT).replace("/usr/local/bin/quorate", QUORATE);
    fs::write(&file, unit).unwrap();
    let mut verify = Command::new("systemd-analyze");
    let output = verify.arg("verify").arg(file).output().unwrap();
    // An unknown setting is only a warning.
    let warnings = String::from_utf8_lossy(&output.stderr);
    let is_clean = output.status.success() && !warnings.contains("quorate.service");
    assert!(is_clean, "{warnings}");
}

#[test]
fn the_units_exposure_is_at_most_1_5_of_10() {
    run(Command::new("systemd-analyze")
        .args(["security", "--offline=true", "--threshold=15"])
        .arg(shipped(UNIT)));
}

/// The steps of docs/deployment.md, with the node's own settings in `$1`.
const INSTALL: &str = r#"
useradd --system --user-group --shell /usr/sbin/nologin quorate
install /binary /usr/local/bin/quorate
install -d -m 750 -g quorate /etc/quorate
install -m 640 -g quorate /test/* /systemd/quorate.env /etc/quorate/
install -m 644 /systemd/quorate.service /etc/systemd/system/
printf '%s\n' "$1" >/etc/quorate/quorate.env
systemctl enable --now quorate
"#;

#[test]
fn under_systemd_the_nodes_restart_reload_and_stop_with_no_count_lost() {
    let _turn = Turn::alone();
    let dir = tempfile::tempdir().unwrap();
    write_secrets(dir.path());
    fs::write(dir.path().join("policy.toml"), POLICY).unwrap();
    let network = Network::new();
    let files = [
        (QUORATE.into(), "/binary".to_owned()),
        (dir.path().to_owned(), "/test".to_owned()),
        (shipped("cluster/systemd"), "/systemd".to_owned()),
    ];
    let hosts =
        [0, 1, 2].map(|index| network.boot(index, &files, &["/scripts/systemd".to_owned()]));
    for (index, host) in hosts.iter().enumerate() {
        let mut settings = read_shipped("cluster/systemd/quorate.env")
            .replace("NODE=n1", &format!("NODE=n{}", index + 1))
            .replace("LISTEN=10.0.0.1", &format!("LISTEN={}", host.address));
        for (index, peer) in hosts.iter().enumerate() {
            let example = format!("=10.0.0.{}:", index + 1);
            settings = settings.replace(&example, &format!("={}:", peer.address));
        }
        wait_until("systemd to boot", || {
            let state = host.shell("systemctl is-system-running").output();
            state.unwrap().status.success()
        });
        run(host.shell(INSTALL).arg(settings));
    }
    let nodes = hosts
        .each_ref()
        .map(|it| Api::at(&format!("{}:7400", it.address)));
    assert_guarded_cluster(&nodes);
    let on = |index: usize, script: &str| run(&mut hosts[index].shell(script));
    let show = |index, name: &str| on(index, &format!("systemctl show quorate --value -p {name}"));

    // In a container, systemd leaves out a protection that it cannot set up.
    let status = on(0, &format!("cat /proc/{}/status", show(0, "MainPID")));
    for line in ["CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
    let root = format!("findmnt --task {} -no VFS-OPTIONS /", show(0, "MainPID"));
    assert!(on(0, &root).starts_with("ro,"));

    let before = nodes[0].used();
    let admitted = Load::during(&nodes, |load| {
        load.wait_progress();
        let killed = leader(&nodes);
        on(killed, "systemctl kill --signal=KILL quorate");
        wait_until("a restart", || show(killed, "NRestarts") == "1");
        nodes[killed].wait_probe("/readyz", 200);
        load.wait_progress();

        for (index, node) in nodes.iter().enumerate() {
            let process = show(index, "MainPID");
            on(
                index,
                &format!("echo {NEXT_TOKEN} >>/etc/quorate/check-token"),
            );
            on(index, "systemctl reload quorate");
            wait_until("the new token", || {
                let headers = [("Quorate-Token", NEXT_TOKEN)];
                node.0
                    .send("GET", "/v1/status", &headers, "")
                    .unwrap()
                    .status
                    == 200
            });
            assert_eq!(show(index, "MainPID"), process);

            on(index, "systemctl stop quorate");
            assert_eq!(show(index, "Result"), "success");
            on(index, "systemctl start quorate");
            node.wait_probe("/readyz", 200);
            load.wait_progress();
        }
    });
    assert_eq!(nodes.each_ref().map(Api::used), [before + admitted; 3]);

    let node = format!(
        "--url {}:7400 --token-file /etc/quorate/admin-token",
        hosts[0].address
    );
    on(
        0,
        &format!("/usr/local/bin/quorate member remove n3 {node}"),
    );
    // While it waits to be restarted, a unit is `activating`.
    wait_until("the removed member to stay stopped", || {
        show(2, "ActiveState") == "inactive"
    });
}
