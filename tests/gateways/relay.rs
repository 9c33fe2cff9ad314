//! A TCP relay in front of each node, which can lose a node's answer after the call has arrived.
//! Its calls come from 127.0.0.2, as if the gateway had a host of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::support::machine::Ports;

pub struct Relay {
    is_holding: Arc<watch::Sender<bool>>,
    ports: Ports,
    _runtime: Runtime,
}

impl Relay {
    pub fn start(nodes: [u16; 3]) -> Relay {
        let mut runtime = Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let (ports, is_holding) = (Ports::claim(), Arc::new(watch::Sender::new(false)));
        for (index, node) in nodes.into_iter().enumerate() {
            let listener = runtime.block_on(TcpListener::bind(ports.address(index)));
            let (listener, is_holding) = (listener.unwrap(), is_holding.clone());
            runtime.spawn(async move {
                while let Ok((gateway, _)) = listener.accept().await {
                    tokio::spawn(carry(gateway, node, is_holding.subscribe()));
                }
            });
        }
        Relay {
            is_holding,
            ports,
            _runtime: runtime,
        }
    }

    pub fn ports(&self) -> [u16; 3] {
        [0, 1, 2].map(|index| self.ports.port(index))
    }

    /// From now on calls reach the nodes, and nothing comes back.
    pub fn hold_answers(&self) {
        self.is_holding.send_replace(true);
    }

    /// Closes each connection whose answer was held. The others work on, so a retry would succeed.
    pub fn cut(&self) {
        self.is_holding.send_replace(false);
    }
}

async fn carry(
    mut gateway: TcpStream,
    node: u16,
    is_holding: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 2], 0).into())?;
    let mut node = socket.connect(([127, 0, 0, 1], node).into()).await?;
    gateway.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let (mut calls, mut to_gateway) = gateway.split();
    let (mut answers, mut to_node) = node.split();
    // Set as the call passes: a test can see the charge, and cut, before the answer gets here.
    let is_lost = AtomicBool::new(false);
    let forth = async {
        let mut buffer = [0; 8192];
        loop {
            let count = calls.read(&mut buffer).await?;
            if count == 0 {
                return Ok(());
            }
            is_lost.fetch_or(*is_holding.borrow(), Ordering::Relaxed);
            to_node.write_all(&buffer[..count]).await?;
        }
    };
    let back = async {
        let mut buffer = [0; 8192];
        loop {
            let count = answers.read(&mut buffer).await?;
            if count == 0 || is_lost.load(Ordering::Relaxed) {
                let _ = is_holding.clone().wait_for(|is_holding| !is_holding).await;
                return Ok(());
            }
            to_gateway.write_all(&buffer[..count]).await?;
        }
    };
    tokio::select! {
        ended = forth => ended,
        ended = back => ended,
    }
}
