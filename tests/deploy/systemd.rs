//! cluster/systemd/. No systemd runs here, so the unit is analysed, and its command run bare.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::common::{
    Api, POLICY, assert_guarded_cluster, read_shipped, run, shipped, write_secrets,
};
use crate::support::machine::{Ports, Turn};
use crate::support::process::{Process, QUORATE, isolated};

const UNIT: &str = "cluster/systemd/quorate.service";

/// The unit, naming the binary under test.
fn unit() -> String {
    read_shipped(UNIT).replace("/usr/local/bin/quorate", QUORATE)
}

#[test]
fn the_unit_verifies_without_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("quorate.service");
    fs::write(&file, unit()).unwrap();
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

#[test]
fn the_units_command_and_environment_make_a_cluster() {
    let _turn = Turn::shared();
    let (dir, ports) = (tempfile::tempdir().unwrap(), Ports::claim());
    write_secrets(dir.path());
    fs::write(dir.path().join("policy.toml"), POLICY).unwrap();
    let root = dir.path().to_str().unwrap();

    let start = |index: usize| {
        let name = format!("n{}", index + 1);
        let unit = unit().replace("/var/lib/quorate", &format!("{root}/{name}"));
        let line = unit.lines().find_map(|it| it.strip_prefix("ExecStart="));
        let mut words = line.unwrap().split(' ');
        let mut command = isolated(words.next().unwrap());

        let mut settings = read_shipped("cluster/systemd/quorate.env")
            .replace("/etc/quorate", root)
            .replace("NODE=n1", &format!("NODE={name}"))
            .replace("LISTEN=10.0.0.1", &format!("LISTEN=10.0.0.{}", index + 1));
        for host in 0..3 {
            for (port, slot) in [(7400, host), (7500, 3 + host)] {
                let address = format!("10.0.0.{}:{port}", host + 1);
                settings = settings.replace(&address, &ports.address(slot));
            }
        }
        assert!(!settings.contains("10.0.0."), "{settings}");
        let lines = settings.lines().filter(|line| !line.starts_with('#'));
        command.args(words);
        command.envs(lines.filter_map(|line| line.split_once('=')));
        Process::spawn(&mut command, &dir.path().join(format!("{name}.log")))
    };
    let processes = [0, 1, 2].map(start);
    assert_guarded_cluster(&[0, 1, 2].map(|index| Api::at(&ports.address(index))));

    // Any other status would make systemd call a stop a failure.
    for mut process in processes {
        process.signal(Signal::TERM);
        assert!(process.wait().success());
    }
}
