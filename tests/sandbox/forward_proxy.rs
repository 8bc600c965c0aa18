//! An HTTP proxy for `HTTPS_PROXY`. Whatever host a client asks for, it gets that port on loopback.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::RUNTIME;

pub struct ForwardProxy {
    /// Its host and port, with no scheme.
    pub address: String,
    asked_for: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<()>,
}

impl ForwardProxy {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let asked_for = Arc::<Mutex<Vec<String>>>::default();
        let log = asked_for.clone();
        let server = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(tunnel(client, log.clone()));
            }
        });
        Self { address, asked_for, _server: AbortOnDropHandle::new(server) }
    }

    /// The target of each request so far.
    pub fn asked_for(&self) -> Vec<String> {
        self.asked_for.lock().clone()
    }
}

async fn tunnel(client: TcpStream, log: Arc<Mutex<Vec<String>>>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let target = head.split(' ').nth(1).unwrap_or_default();
    log.lock().push(target.into());
    let port: u16 = target.rsplit(':').next().unwrap_or_default().parse().map_err(io::Error::other)?;
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
