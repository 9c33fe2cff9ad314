//! Running programs, and the secrets and policy that every deployment is given.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::http::{Answer, Client};
use crate::support::wait_until;

pub const CHECK_TOKEN: &str = "a-check-token-for-the-deploy-tests";
/// What a rotation adds to the file of check tokens.
pub const NEXT_TOKEN: &str = "the-next-check-token-for-the-deploy-tests";
pub const SECRETS: [(&str, &str); 3] = [
    ("cluster-secret", "a-cluster-secret-for-the-deploy-tests"),
    ("check-token", CHECK_TOKEN),
    ("admin-token", "an-admin-token-for-the-deploy-tests"),
];

pub const LIMIT: u64 = 1_000_000;
pub const POLICY: &str = r#"
limits.stock = { kind = "quota", limit = 1_000_000, period = "forever" }
operations.take = { limits = ["stock"] }
"#;

/// A path from the root of the repository.
pub fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read_shipped(path: &str) -> String {
    fs::read_to_string(shipped(path)).unwrap()
}

pub fn on_path(program: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap();
    let mut files = env::split_paths(&path).map(|dir| dir.join(program));
    let found = files.find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("there is no {program}; .ci/deploy installs it"))
}

/// Asserts that the command fails, and says this.
#[track_caller]
pub fn refused(command: &mut Command, reason: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let is_refused = !output.status.success() && stderr.contains(reason);
    assert!(is_refused, "{command:?} should say {reason}: {stderr}");
}

/// Asserts that the command succeeds, and gives its stdout.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}; .ci/deploy installs it: {error}"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout.trim().to_owned()
}

/// Writes a file that a container's user can read, whatever the umask.
pub fn write_readable(dir: &Path, name: &str, text: &str) {
    fs::create_dir_all(dir).unwrap();
    fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
    fs::write(dir.join(name), text).unwrap();
    fs::set_permissions(dir.join(name), Permissions::from_mode(0o644)).unwrap();
}

pub fn write_secrets(dir: &Path) {
    for (name, secret) in SECRETS {
        write_readable(dir, name, &format!("{secret}\n"));
    }
}

/// A node's API, called with the check token.
pub struct Api(pub Client);

impl Api {
    pub fn at(address: &str) -> Api {
        Api(Client::new(address))
    }

    fn send(&self, method: &str, path: &str, body: String) -> reqwest::Result<Answer> {
        let headers = [("Quorate-Token", CHECK_TOKEN)];
        self.0.send(method, path, &headers, body)
    }

    pub fn check(&self, body: &Value) -> reqwest::Result<Answer> {
        self.send("POST", "/v1/check", body.to_string())
    }

    pub fn take(&self, cost: u64) -> Answer {
        let body = json!({"operation": "take", "cost": cost});
        self.check(&body).unwrap()
    }

    #[track_caller]
    pub fn used(&self) -> u64 {
        let usage = self.send("GET", "/v1/usage/stock", String::new());
        usage.unwrap().is(200).number("/used")
    }

    pub fn is_leader(&self) -> bool {
        let status = self.send("GET", "/v1/status", String::new());
        status.is_ok_and(|status| status["role"] == "leader" && status["has_quorum"] == true)
    }

    /// Waits until a probe, which has no token, gets this status.
    #[track_caller]
    pub fn wait_probe(&self, path: &str, status: u16) {
        wait_until(&format!("{path} to answer {status}"), || {
            let answer = self.0.send("GET", path, &[], "");
            answer.is_ok_and(|answer| answer.status == status)
        });
    }
}

/// Asserts that the nodes get ready, want a token, and share one count under [`POLICY`].
#[track_caller]
pub fn assert_guarded_cluster(nodes: &[Api]) {
    for node in nodes {
        node.wait_probe("/readyz", 200);
    }
    for node in nodes {
        let bare = node.0.send("POST", "/v1/check", &[], "{}");
        bare.unwrap().fails(401, "unauthorized");
        node.take(1).is(200);
    }
    assert_eq!(nodes[0].used(), nodes.len() as u64);
}
