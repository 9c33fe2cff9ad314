//! A client, a gateway, an application and the nodes, put together.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Deref;

use parking_lot::Mutex;

use crate::application::{Application, PING};
use crate::gateway::{Gateway, Kind, TOKEN};
use crate::support::cluster::Cluster;
use crate::support::http::{Answer, Client};
use crate::support::machine::Ports;
use crate::support::{PATIENCE, wait_until};

pub const SEATS: &str = include_str!("../../cluster/policies/seats.toml");

/// The callers that the configs' stand-in knows. Ann's account is acme, and Bob's is globex.
pub const ANN: (&str, &str) = ("authorization", "Bearer demo-ann");
pub const BOB: (&str, &str) = ("authorization", "Bearer demo-bob");

/// A cluster that wants the token, and speaks gRPC too.
pub struct Nodes {
    cluster: Cluster,
    grpc: Ports,
}

impl Nodes {
    pub fn start(size: usize, policy: &str) -> Nodes {
        let (cluster, grpc) = (Cluster::new(size, policy), Ports::claim());
        let cluster = cluster.with_command(|name, command| {
            let number: usize = name[1..].parse().unwrap();
            command.push(format!("--check-token={TOKEN}"));
            command.push(format!("--envoy-listen={}", grpc.address(number - 1)));
        });
        Nodes {
            cluster: cluster.started(),
            grpc,
        }
    }

    /// The three ports for a gateway's config. A cluster of one is all three.
    pub fn ports(&self, kind: Kind) -> [u16; 3] {
        [0, 1, 2].map(|turn| match self.cluster[turn].address.rsplit_once(':') {
            Some((_, port)) if !kind.uses_grpc() => port.parse().unwrap(),
            _ => self.grpc.port(turn % self.cluster.nodes.len()),
        })
    }

    /// Reads a counter, named as in `monthly?account=a`.
    #[track_caller]
    pub fn usage(&self, counter: &str) -> Answer {
        let client = self.running().next().unwrap().client();
        let path = format!("/v1/usage/{counter}");
        let answer = client.send("GET", &path, &[("quorate-token", TOKEN)], "");
        answer.unwrap().is(200)
    }

    /// What an account has spent under seats.toml.
    #[track_caller]
    pub fn units(&self, account: &str) -> u64 {
        let usage = self.usage(&format!("monthly_units?account={account}"));
        usage.number("/used")
    }
}

impl Deref for Nodes {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub struct Site {
    pub address: String,
    client: Client,
    gateway: Mutex<Gateway>,
    pub application: Application,
    pub nodes: Nodes,
}

impl Site {
    /// The shipped config, in front of `size` nodes and the recording application.
    pub fn start(kind: Kind, size: usize, policy: &str) -> Site {
        Site::with_config(kind, &kind.shipped(), size, policy)
    }

    pub fn with_config(kind: Kind, config: &str, size: usize, policy: &str) -> Site {
        let nodes = Nodes::start(size, policy);
        let site = Site::assemble(
            kind,
            config,
            nodes.ports(kind),
            Application::recording(),
            nodes,
        );
        site.wait_steady();
        site
    }

    /// Starts the gateway, and does not wait for it.
    pub fn assemble(
        kind: Kind,
        config: &str,
        ports: [u16; 3],
        application: Application,
        nodes: Nodes,
    ) -> Site {
        let gateway = Gateway::spawn(kind, config, ports, application.port());
        Site {
            address: gateway.address.clone(),
            client: Client::new(&gateway.address),
            gateway: Mutex::new(gateway),
            application,
            nodes,
        }
    }

    /// Waits until every node that the gateway asks admits a request.
    #[track_caller]
    pub fn wait_steady(&self) {
        self.wait_for_pings(200);
    }

    /// Waits for a run of this status, long enough to visit each node from each worker.
    #[track_caller]
    pub fn wait_for_pings(&self, status: u16) {
        wait_until(&format!("the gateway to answer {status}"), || {
            self.gateway.lock().assert_running();
            let ping = || self.client.send("GET", PING, &[ANN], "");
            (0..9).all(|_| ping().is_ok_and(|answer| answer.status == status))
        });
    }

    /// `request` is a method, a space and a path.
    #[track_caller]
    pub fn send(&self, request: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (method, path) = request.split_once(' ').unwrap();
        self.client.send(method, path, headers, body).unwrap()
    }

    #[track_caller]
    pub fn ann(&self, request: &str) -> Answer {
        self.send(request, &[ANN], "")
    }

    /// Sends Ann's request as it is written, which no HTTP library would, and gives the status.
    /// `rest` is any further header lines, the empty line and the body.
    #[track_caller]
    pub fn raw(&self, request: &str, rest: &str) -> u16 {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (name, value) = ANN;
        let text = format!("{request} HTTP/1.1\r\nhost: localhost\r\n{name}: {value}\r\n{rest}");
        stream.write_all(text.as_bytes()).unwrap();
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).unwrap();
        let status = line.split(' ').nth(1).and_then(|text| text.parse().ok());
        status.unwrap_or_else(|| panic!("{request} got {line:?}"))
    }
}
