//! TCP between nodes. Messages are small and each waits for its answer, so Nagle's delay is off.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::mpsc;

pub use super::world::Stream;
use super::world::{Accepted, simulated};

/// The sockets that `HOST:PORT` stands for.
pub async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host(address).await?.collect())
}

pub async fn connect(socket: SocketAddr) -> io::Result<Box<dyn Stream>> {
    if let Some(world) = simulated() {
        return world.connect(socket).await;
    }
    let stream = TcpStream::connect(socket).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

pub enum Listener {
    Real(TcpListener),
    Simulated(mpsc::UnboundedReceiver<Accepted>),
}

impl Listener {
    pub async fn bind(socket: SocketAddr) -> io::Result<Listener> {
        match simulated() {
            Some(world) => Ok(Listener::Simulated(world.listen())),
            None => TcpListener::bind(socket).await.map(Listener::Real),
        }
    }

    pub async fn accept(&mut self) -> io::Result<Accepted> {
        match self {
            Listener::Real(listener) => {
                let (stream, from) = listener.accept().await?;
                // If it has hung up already, the first read says so.
                stream.set_nodelay(true).ok();
                Ok((Box::new(stream), from))
            }
            Listener::Simulated(arrivals) => arrivals
                .recv()
                .await
                .ok_or(io::ErrorKind::NotConnected.into()),
        }
    }
}
