//! A real gateway, running a shipped config with only its ports and paths replaced.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use crate::support::machine::Ports;
use crate::support::process::{Process, isolated, read_log};

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/gateways");

/// The token as the configs are shipped.
pub const TOKEN: &str = "replace-with-the-check-token";

/// What Debian's nginx.conf is to a file in conf.d, with every path under the prefix.
const NGINX_MAIN: &str = "
    daemon off;
    master_process off;
    pid nginx.pid;
    error_log stderr warn;
    events {}
    http {
        access_log off;
        client_body_temp_path body;
        proxy_temp_path proxy;
        fastcgi_temp_path fastcgi;
        uwsgi_temp_path uwsgi;
        scgi_temp_path scgi;
        include nginx.conf;
    }";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Nginx,
    Caddy,
    Traefik,
    Haproxy,
    EnvoyAuthz,
    EnvoyAuthzHttp,
    EnvoyRatelimit,
}

impl Kind {
    pub fn uses_grpc(self) -> bool {
        matches!(self, Kind::EnvoyAuthz | Kind::EnvoyRatelimit)
    }

    fn file(self) -> &'static str {
        match self {
            Kind::Nginx => "nginx.conf",
            Kind::Caddy => "Caddyfile",
            Kind::Traefik => "traefik.yml",
            Kind::Haproxy => "haproxy.cfg",
            Kind::EnvoyAuthz => "envoy-authz.yaml",
            Kind::EnvoyAuthzHttp => "envoy-authz-http.yaml",
            Kind::EnvoyRatelimit => "envoy-ratelimit.yaml",
        }
    }

    pub fn shipped(self) -> String {
        fs::read_to_string(Path::new(SHIPPED).join(self.file())).unwrap()
    }

    /// To be run in `dir`, which holds the config.
    fn command(self, dir: &Path, spare_address: &str) -> Command {
        let (program, arguments) = match self {
            Kind::Nginx => {
                fs::write(dir.join("main.conf"), NGINX_MAIN).unwrap();
                ("nginx", "-e stderr -p . -c main.conf")
            }
            Kind::Caddy => ("caddy", "run --config Caddyfile"),
            Kind::Traefik => ("traefik", "--configFile=traefik.yml"),
            Kind::Haproxy => ("haproxy", "-db -f haproxy.cfg"),
            Kind::EnvoyAuthz | Kind::EnvoyAuthzHttp | Kind::EnvoyRatelimit => {
                ("envoy", "--disable-hot-restart --concurrency 2 -l warn -c")
            }
        };
        let mut command = isolated(program);
        command.args(arguments.split(' ')).current_dir(dir);
        if program == "envoy" {
            command.arg(self.file());
        }
        // Caddy's control port and saved state.
        command.env("CADDY_ADMIN", spare_address);
        command.envs([("XDG_CONFIG_HOME", dir), ("XDG_DATA_HOME", dir)]);
        command
    }
}

pub struct Gateway {
    pub address: String,
    process: Process,
    dir: TempDir,
    _ports: Ports,
}

impl Gateway {
    /// `nodes` are the ports that the gateway asks, by HTTP or gRPC.
    pub fn spawn(kind: Kind, config: &str, nodes: [u16; 3], application: u16) -> Gateway {
        let (ports, dir) = (Ports::claim(), tempfile::tempdir().unwrap());
        let first_node = if kind.uses_grpc() { 7600 } else { 7400 };
        let mut moves = vec![
            (8080, ports.port(0)),
            (8081, ports.port(1)),
            (9000, application),
        ];
        moves.extend((first_node..).zip(nodes));
        let config = move_ports(config, &moves)
            .replace("/etc/haproxy", SHIPPED)
            .replace("/etc/traefik", dir.path().to_str().unwrap());
        fs::write(dir.path().join(kind.file()), config).unwrap();
        let mut command = kind.command(dir.path(), &ports.address(2));
        Gateway {
            address: ports.address(0),
            process: Process::spawn(&mut command, &dir.path().join("log")),
            dir,
            _ports: ports,
        }
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        let exit = self.process.exit_status();
        assert!(exit.is_none(), "the gateway ended with {exit:?}");
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = read_log(&self.dir.path().join("log"));
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(20)..];
            eprintln!("--- the end of the gateway's log\n{}", tail.join("\n"));
        }
    }
}

/// Replaces whole numbers in one pass, since a new port may hold an old one's digits.
fn move_ports(config: &str, moves: &[(u16, u16)]) -> String {
    let runs = (config.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        let run = str::from_utf8(run).unwrap();
        let moved = moves.iter().find(|(old, _)| run.parse() == Ok(*old));
        moved.map_or_else(|| run.to_owned(), |(_, new)| new.to_string())
    })
    .collect()
}
