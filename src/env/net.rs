//! TCP between nodes. Messages are small and each waits for its answer, so Nagle's delay is off.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, lookup_host};

/// A connection, with TLS or without.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// The sockets that `HOST:PORT` stands for.
pub async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host(address).await?.collect())
}

pub async fn connect(socket: SocketAddr) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect(socket).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

pub struct Listener(TcpListener);

impl Listener {
    pub async fn bind(socket: SocketAddr) -> io::Result<Listener> {
        TcpListener::bind(socket).await.map(Listener)
    }

    pub async fn accept(&self) -> io::Result<(Box<dyn Stream>, SocketAddr)> {
        let (stream, from) = self.0.accept().await?;
        // If it has hung up already, the first read says so.
        stream.set_nodelay(true).ok();
        Ok((Box::new(stream), from))
    }
}
