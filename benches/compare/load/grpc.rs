//! Unary gRPC calls straight on HTTP/2, with none of a full client's layers to pay for.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use axum::http::{Request, Uri};
use bytes::Bytes;
use h2::client::SendRequest;
use tokio::net::TcpStream;

/// A flag for compression, and a length.
const PREFIX_BYTES: usize = 5;

pub fn frame(message: &impl prost::Message) -> Vec<u8> {
    let length = (message.encoded_len() as u32).to_be_bytes();
    [&[0], &length[..], &message.encode_to_vec()].concat()
}

/// One method, on a connection of its own.
pub struct Method {
    sender: SendRequest<Bytes>,
    uri: Uri,
}

impl Method {
    pub async fn open(address: SocketAddr, path: &str) -> Result<Method> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = h2::client::handshake(stream).await?;
        // It ends when the sender is dropped.
        tokio::spawn(connection);
        let uri = format!("http://{address}{path}").parse()?;
        Ok(Method { sender, uri })
    }

    /// Sends a frame, and gives the message of the reply.
    pub async fn call(&mut self, frame: &[u8]) -> Result<Bytes> {
        let request = Request::post(self.uri.clone())
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        std::future::poll_fn(|context| self.sender.poll_ready(context)).await?;
        let (response, mut stream) = self.sender.send_request(request, false)?;
        stream.send_data(Bytes::copy_from_slice(frame), true)?;

        let (head, mut body) = response.await?.into_parts();
        let mut reply = Vec::new();
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            reply.extend_from_slice(&chunk);
        }
        // A call that fails at once has its status in the head.
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        let is_ok = trailers.get("grpc-status").is_some_and(|code| code == "0");
        ensure!(
            is_ok && reply.len() >= PREFIX_BYTES,
            "the call failed: {trailers:?}"
        );
        Ok(Bytes::from(reply).slice(PREFIX_BYTES..))
    }
}
