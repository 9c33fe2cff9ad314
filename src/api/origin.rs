//! Keeps web pages away from a node that has no token.
//!
//! Such a node trusts whoever can connect, and a browser on its machine connects for any page that
//! it shows. A page of another site can post to loopback, which gives it away in `Origin`. Or it
//! can have its own name resolve to loopback (DNS rebinding) and read the answers too, which gives
//! it away in `Host`. A browser lets no page change either header. Other callers send no `Origin`.

use std::net::{IpAddr, SocketAddr};

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Request, Uri};

use super::access::Tokens;
use super::failure::Failure;
use crate::wire::Code;

const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// A gateway's health check sends a name of its own choice, and learns nothing here.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

pub enum Screen {
    /// Callers need a token, which a page does not have.
    None,
    /// Off loopback, the node cannot know every name that leads to it.
    Origin,
    OriginAndHost {
        machine: String,
    },
    /// For gRPC, which no page has reason to call, and where Envoy's `Host` is its cluster's name.
    NoPages,
}

impl Screen {
    pub fn for_api(tokens: &Tokens, listen: SocketAddr) -> Screen {
        if !tokens.is_open() {
            Screen::None
        } else if listen.ip().to_canonical().is_loopback() {
            let system = rustix::system::uname();
            let machine = system.nodename().to_string_lossy().into_owned();
            Screen::OriginAndHost { machine }
        } else {
            Screen::Origin
        }
    }

    pub fn for_grpc(tokens: &Tokens) -> Screen {
        match tokens.is_open() {
            true => Screen::NoPages,
            false => Screen::None,
        }
    }

    pub fn admit<B>(&self, request: &Request<B>) -> Result<(), Failure> {
        let machine = match self {
            Screen::None => return Ok(()),
            Screen::NoPages if request.headers().contains_key(ORIGIN) => {
                return Err(Code::ForeignOrigin.into());
            }
            Screen::NoPages => return Ok(()),
            _ if PROBES.contains(&request.uri().path()) => return Ok(()),
            Screen::Origin => None,
            Screen::OriginAndHost { machine } => Some(machine.as_str()),
        };
        if let Some(machine) = machine
            && !hosts(request).all(|host| is_this_machine(split_port(host).0, machine))
        {
            return Err(Code::ForeignHost.into());
        }
        let mut origins = request.headers().get_all(ORIGIN).iter();
        match origins.all(|origin| is_own_page(request, origin, machine)) {
            true => Ok(()),
            false => Err(Code::ForeignOrigin.into()),
        }
    }
}

/// HTTP/2 has the host in the target, and HTTP/1.0 may have none.
fn hosts<B>(request: &Request<B>) -> impl Iterator<Item = &str> {
    let headers = request.headers().get_all(HOST).into_iter();
    let target = request.uri().authority().map(Authority::as_str);
    (target.into_iter()).chain(headers.map(|host| host.to_str().unwrap_or_default()))
}

fn split_port(host: &str) -> (&str, &str) {
    let split = host.rsplit_once(':');
    let split = split.filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    split.unwrap_or((host, ""))
}

/// No name is looked up, since the answer would come from whoever owns it.
fn is_this_machine(name: &str, machine: &str) -> bool {
    if let Ok(address) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
        return address.to_canonical().is_loopback() || address.is_unspecified();
    }
    let name = name.strip_suffix('.').unwrap_or(name);
    // Browsers never ask the DNS for a name under `localhost`.
    let top_label = name.rsplit_once('.').map_or(name, |(_, top)| top);
    let short_machine = machine.split_once('.').map_or(machine, |(first, _)| first);
    top_label.eq_ignore_ascii_case("localhost")
        || name.eq_ignore_ascii_case(machine)
        || name.eq_ignore_ascii_case(short_machine)
}

fn is_own_page<B>(request: &Request<B>, origin: &HeaderValue, machine: Option<&str>) -> bool {
    // The browser's own word, which holds behind a proxy that rewrites `Host`.
    if (request.headers().get(SEC_FETCH_SITE)).is_some_and(|site| site == "same-origin") {
        return true;
    }
    let origin = Uri::try_from(origin.as_bytes()).ok();
    let Some((origin, host)) =
        (origin.as_ref().and_then(Uri::authority)).zip(hosts(request).next())
    else {
        return false;
    };
    let ((page, page_port), (node, port)) = (split_port(origin.as_str()), split_port(host));
    let is_local = machine.is_some_and(|machine| is_this_machine(page, machine));
    page_port == port && (is_local || page.eq_ignore_ascii_case(node))
}
