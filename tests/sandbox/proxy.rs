//! A TCP proxy whose connections can go silent, as they do when a load balancer or a NAT forgets them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::RUNTIME;

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    silence: Notify,
    /// How many of the next connections are silent from the start.
    stillborn: AtomicUsize,
}

impl Proxy {
    pub fn to(upstream: u16) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::<Shared>::default();
        let state = shared.clone();
        let server = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, upstream, state.clone()));
            }
        });
        Self { port, shared, _server: AbortOnDropHandle::new(server) }
    }

    /// The open connections stay open and carry nothing more.
    pub fn silence_open_connections(&self) {
        self.shared.silence.notify_waiters();
    }

    pub fn silence_next_connections(&self, count: usize) {
        self.shared.stillborn.store(count, Relaxed);
    }
}

async fn relay(mut client: TcpStream, upstream: u16, shared: Arc<Shared>) {
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", upstream)).await else { return };
    if shared.stillborn.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
            () = shared.silence.notified() => {}
        }
    }
    std::future::pending::<()>().await;
}
