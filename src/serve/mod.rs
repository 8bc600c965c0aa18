//! The HTTPS server for probes and metrics.

mod auth;
mod client_certificate;
mod routes;
mod tls;

use std::{
    collections::VecDeque,
    net::{Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
pub use routes::ServerState;
use tokio::{
    net::{TcpListener, TcpStream},
    task::AbortHandle,
};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info, warn};

use self::{auth::AccessControl, client_certificate::ClientCa, tls::ServerTls};
use crate::{config::settings::ServingSettings, timing};
/// How many connections stay open. Beyond that the oldest is closed, since refusing new ones would let idle clients
/// lock the probes out.
const MAX_CONNECTIONS: usize = 256;
/// The size limit of a request's head, with room for a large bearer token. No body is ever read.
const MAX_HEAD_BYTES: usize = 32 * 1024;

/// Binds the port, and returns the future that serves it.
pub async fn bind(settings: &ServingSettings, status: ServerState) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let access = AccessControl::new(settings)?;
    let client_ca = match access.client_ca(&settings.client_ca).await? {
        Some(pem) => Some(Arc::new(ClientCa::new(&pem)?)),
        None => None,
    };
    let tls = ServerTls::new(settings, client_ca.clone())?;
    let listener = listen(settings.address)
        .await
        .with_context(|| format!("cannot listen on {}; change --bind-address or --secure-port", settings.address))?;
    info!(address = %listener.local_addr()?, "serving HTTPS");
    Ok(accept_connections(listener, tls, client_ca, routes::router(Arc::new(status), Arc::new(access))))
}

/// Binds the address. To Go, `0.0.0.0` means both families, and IPv6 clusters rely on that for their probes.
async fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    if address.ip().is_unspecified()
        && let Ok(listener) = TcpListener::bind((Ipv6Addr::UNSPECIFIED, address.port())).await
    {
        return Ok(listener);
    }
    TcpListener::bind(address).await
}

async fn accept_connections(
    listener: TcpListener,
    mut tls: ServerTls,
    client_ca: Option<Arc<ClientCa>>,
    router: Router,
) {
    let mut open: VecDeque<AbortHandle> = VecDeque::new();
    loop {
        let accepted = listener.accept().await;
        open.retain(|connection| !connection.is_finished());
        let needs_room = accepted.is_err() || open.len() >= MAX_CONNECTIONS;
        if needs_room && let Some(oldest) = open.pop_front() {
            oldest.abort();
        }
        match accepted {
            Ok((stream, _)) => {
                let connection = serve_connection(stream, tls.acceptor(), client_ca.clone(), router.clone());
                open.push_back(tokio::spawn(connection).abort_handle());
            }
            Err(error) => {
                warn!(cause = %error, "cannot accept a connection");
                tokio::time::sleep(timing::ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, acceptor: TlsAcceptor, client_ca: Option<Arc<ClientCa>>, router: Router) {
    // Otherwise the reply waits 40 ms for the client to acknowledge the end of the handshake.
    if let Err(error) = stream.set_nodelay(true) {
        debug!(cause = %error, "cannot set TCP_NODELAY");
    }
    let Ok(Ok(stream)) = tokio::time::timeout(timing::CLIENT_DEADLINE, acceptor.accept(stream)).await else { return };
    let certified = client_ca.zip(stream.get_ref().1.peer_certificates()).map(|(ca, chain)| ca.user(chain));
    let service = TowerToHyperService::new(router.layer(Extension(certified)));
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(timing::CLIENT_DEADLINE).max_buf_size(MAX_HEAD_BYTES);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        debug!(cause = %error, "a connection ended badly");
    }
}
