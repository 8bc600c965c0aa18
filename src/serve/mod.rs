//! The HTTPS server for probes and metrics.

mod auth;
mod client_certificate;
mod routes;
mod tls;

use std::{
    collections::VecDeque,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::AbortHandle,
};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info, warn};

use self::client_certificate::ClientCa;
use crate::{config::flags::ServingFlags, timing};

pub use routes::Status;
/// Beyond this the oldest connection is closed. Refusing new ones would let idle clients lock the probes out.
const MAX_CONNECTIONS: usize = 256;
/// Room for a large bearer token. No body is ever read.
const MAX_HEAD_BYTES: usize = 32 * 1024;

/// Binds the port, and returns the future that serves it.
pub async fn bind(flags: &ServingFlags, status: Status) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let access = auth::AccessControl::new(flags)?;
    let client_ca = access.client_ca(flags).await?.as_deref().map(ClientCa::new).transpose()?.map(Arc::new);
    let mut identity = tls::Identity::new(flags, client_ca.clone())?;
    let listener = listen(flags.bind_address, flags.secure_port).await.with_context(|| {
        format!(
            "cannot listen on {}; change --bind-address or --secure-port",
            SocketAddr::new(flags.bind_address, flags.secure_port)
        )
    })?;
    info!(address = %listener.local_addr()?, "serving HTTPS");
    let router = routes::router(Arc::new(status), Arc::new(access));
    Ok(async move {
        let mut open: VecDeque<AbortHandle> = VecDeque::new();
        loop {
            let accepted = listener.accept().await;
            open.retain(|connection| !connection.is_finished());
            if accepted.is_err() || open.len() >= MAX_CONNECTIONS {
                open.pop_front().inspect(|oldest| oldest.abort());
            }
            match accepted {
                Ok((stream, _)) => {
                    let connection = serve_connection(stream, identity.acceptor(), client_ca.clone(), router.clone());
                    open.push_back(tokio::spawn(connection).abort_handle());
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(timing::ACCEPT_PAUSE).await;
                }
            }
        }
    })
}

/// To Go, `0.0.0.0` means both families, and IPv6 clusters rely on that for their probes.
async fn listen(address: IpAddr, port: u16) -> std::io::Result<TcpListener> {
    if address.is_unspecified()
        && let Ok(listener) = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await
    {
        return Ok(listener);
    }
    TcpListener::bind((address, port)).await
}

async fn serve_connection(stream: TcpStream, acceptor: TlsAcceptor, client_ca: Option<Arc<ClientCa>>, router: Router) {
    let Ok(Ok(stream)) = tokio::time::timeout(timing::CLIENT_DEADLINE, acceptor.accept(stream)).await else { return };
    let certified = client_ca.zip(stream.get_ref().1.peer_certificates()).map(|(ca, chain)| ca.user(chain));
    let service = TowerToHyperService::new(router.layer(Extension(certified)));
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(timing::CLIENT_DEADLINE).max_buf_size(MAX_HEAD_BYTES);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        debug!(%error, "a connection ended badly");
    }
}
