//! Calls to the gRPC services, as Envoy makes them.

use http_body_util::BodyExt;
use prost::Message;
pub use quorate::internals::envoy_messages as messages;
use tonic::{Code as Grpc, Status};

use self::messages::*;
use crate::support::cluster::Cluster;
use crate::support::machine::Ports;

pub const RATE_LIMIT: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
pub const AUTHORIZATION: &str = "envoy.service.auth.v3.Authorization/Check";
pub const HEALTH: &str = "grpc.health.v1.Health/Check";

/// On a connection of its own. One that cannot be made is `Unknown`.
pub fn call<Out: Message + Default>(
    client: reqwest::ClientBuilder,
    url: &str,
    metadata: &[(&str, &str)],
    message: &[u8],
) -> Result<Out, Grpc> {
    let length = u32::try_from(message.len()).unwrap().to_be_bytes();
    let mut request = client.http2_prior_knowledge().build().unwrap().post(url);
    for (name, value) in metadata
        .iter()
        .chain(&[("content-type", "application/grpc")])
    {
        request = request.header(*name, *value);
    }
    let request = request.body([&[0], &length[..], message].concat());
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(async {
        let response = request.send().await.map_err(|_| Grpc::Unknown)?;
        if let Some(status) = Status::from_header_map(response.headers()) {
            return Err(status.code());
        }
        let body = reqwest::Body::from(response).collect().await.unwrap();
        assert_eq!(body.trailers().unwrap()["grpc-status"], "0");
        Ok(Out::decode(&body.to_bytes()[5..]).unwrap())
    })
}

/// A call to the rate limit service, with one [`descriptor`].
pub fn limit_request(entries: &str) -> Vec<u8> {
    let request = RateLimitRequest {
        domain: "edge".to_owned(),
        descriptors: vec![descriptor(entries)],
        hits_addend: 0,
    };
    request.encode_to_vec()
}

/// A call to `ext_authz`, about a request such as `GET /`.
pub fn check_request(call: &str, headers: &[(&str, &str)]) -> Vec<u8> {
    let mut request = CheckRequest::default();
    request.attributes.source.address.socket_address = Some(SocketAddress {
        address: "192.0.2.1".to_owned(),
    });
    let http = &mut request.attributes.request.http;
    (http.method, http.path) = call
        .split_once(' ')
        .map(|(a, b)| (a.to_owned(), b.to_owned()))
        .unwrap();
    let all = [(":path", "/other")].iter().chain(headers);
    http.header_map
        .headers
        .extend(all.map(|&(key, value)| Header {
            key: key.to_owned(),
            value: String::new(),
            raw_value: value.into(),
        }));
    request.encode_to_vec()
}

/// A cluster whose first node serves gRPC.
pub struct Served {
    pub cluster: Cluster,
    ports: Ports,
}

impl Served {
    /// With an empty policy, the nodes are given none.
    pub fn start(size: usize, policy: &str) -> Served {
        let ports = Ports::claim();
        let cluster = Cluster::new(size, policy).with_command(|name, command| {
            command.retain(|flag| !(policy.is_empty() && flag.starts_with("--policy=")));
            command.push("--check-token=t".to_owned());
            command.extend((name == "n1").then(|| format!("--envoy-listen={}", ports.address(0))));
        });
        Served {
            cluster: cluster.started(),
            ports,
        }
    }

    pub fn call<Out: Message + Default>(
        &self,
        method: &str,
        token: &str,
        message: &[u8],
    ) -> Result<Out, Grpc> {
        let url = format!("http://{}/{method}", self.ports.address(0));
        let client = crate::support::http::builder();
        call(client, &url, &[("quorate-token", token)], message)
    }

    pub fn limit_by(
        &self,
        hits_addend: u32,
        descriptors: Vec<Descriptor>,
    ) -> Result<RateLimitResponse, Grpc> {
        let request = RateLimitRequest {
            domain: "edge".to_owned(),
            descriptors,
            hits_addend,
        };
        self.call(RATE_LIMIT, "t", &request.encode_to_vec())
    }

    pub fn limit(&self, descriptors: &[&str]) -> RateLimitResponse {
        self.limit_by(0, descriptors.iter().copied().map(descriptor).collect())
            .unwrap()
    }

    pub fn authorize(&self, call: &str, headers: &[(&str, &str)]) -> CheckResponse {
        self.call(AUTHORIZATION, "t", &check_request(call, headers))
            .unwrap()
    }

    pub fn health(&self) -> Serving {
        self.call::<HealthResponse>(HEALTH, "", &[])
            .unwrap()
            .status()
    }

    pub fn usage(&self, counter: &str) -> (u64, u64) {
        let path = format!("/v1/usage/{counter}");
        let usage = self.cluster[0]
            .client()
            .send("GET", &path, &[("quorate-token", "t")], "")
            .unwrap();
        (usage.number("/used"), usage.number("/reserved"))
    }
}

/// Entries as in `operation=read account=a`.
pub fn descriptor(entries: &str) -> Descriptor {
    let pairs = entries
        .split(' ')
        .map(|entry| entry.split_once('=').unwrap());
    let entries = pairs.map(|(key, value)| Entry {
        key: key.to_owned(),
        value: value.to_owned(),
    });
    Descriptor {
        entries: entries.collect(),
        ..Descriptor::default()
    }
}

pub fn hitting(entries: &str, hits: u64) -> Descriptor {
    Descriptor {
        hits_addend: Some(hits),
        ..descriptor(entries)
    }
}

/// The real status, which must agree with the overall code.
#[track_caller]
pub fn status(response: &RateLimitResponse) -> u16 {
    let kind = &response.dynamic_metadata.as_ref().unwrap().fields["status"].kind;
    let Some(prost_types::value::Kind::NumberValue(status)) = kind else {
        panic!("{response:?}")
    };
    let code = if *status == 200.0 {
        Code::Ok
    } else {
        Code::OverLimit
    };
    assert_eq!(response.overall_code, i32::from(code));
    *status as u16
}

pub fn codes(response: &RateLimitResponse) -> Vec<i32> {
    response.statuses.iter().map(|status| status.code).collect()
}

pub fn header<'a>(headers: impl IntoIterator<Item = &'a Header>, name: &str) -> Option<&'a str> {
    headers
        .into_iter()
        .find(|header| header.key == name)
        .map(|header| &*header.value)
}
