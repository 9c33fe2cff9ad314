//! The names and addresses of nodes, as flags and requests give them.

use std::net::{Ipv6Addr, SocketAddr};

pub const MAX_NAME_BYTES: usize = 64;
pub const MAX_ADDRESS_BYTES: usize = 160;

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

pub fn node(text: &str) -> Result<String, String> {
    // A URL could not name a node that is only dots.
    if is_name(text) && text.len() <= MAX_NAME_BYTES && !text.trim_matches('.').is_empty() {
        return Ok(text.to_owned());
    }
    Err(format!(
        "a node's name has 1 to {MAX_NAME_BYTES} ASCII letters, digits, `-`, `_` and `.`"
    ))
}

/// Whether it is only an address to listen on, such as `0.0.0.0:7500`.
pub fn is_nowhere(address: &str) -> bool {
    address
        .parse()
        .is_ok_and(|it: SocketAddr| it.ip().is_unspecified())
}

pub fn address(text: &str) -> Result<String, String> {
    let (host, port) = host_and_port(text.trim())
        .ok_or("write a peer address as HOST:PORT, such as 10.0.0.1:7500")?;
    let address = format!("{host}:{port}");
    if is_nowhere(&address) {
        return Err(format!("no other node can call {host}"));
    }
    if text.len() > MAX_ADDRESS_BYTES {
        return Err(format!("an address has at most {MAX_ADDRESS_BYTES} bytes"));
    }
    Ok(address)
}

/// `NAME=HOST:PORT`.
pub fn peer(text: &str) -> Result<(String, String), String> {
    let parts = text
        .split_once('=')
        .filter(|(_, address)| host_and_port(address.trim()).is_some());
    let (name, at) = parts.ok_or("write each node as NAME=HOST:PORT, such as n1=10.0.0.1:7500")?;
    Ok((node(name.trim())?, address(at)?))
}

pub fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let in_brackets = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let is_host = in_brackets.map_or(is_name(host), |it| it.parse::<Ipv6Addr>().is_ok());
    let port = port.parse().ok().filter(|port| *port != 0)?;
    is_host.then_some((host, port))
}
