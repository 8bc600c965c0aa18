//! Whom a connection speaks as: ourselves, or a controller's ServiceAccount.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::{Client, Config, config::AuthInfo};
use tokio::time::Instant;

use super::{
    credentials::{Credentials, Login},
    error::ApiError,
};
use crate::timing;

/// Makes the HTTP client for a server and one set of credentials.
pub type ClientMaker = Arc<dyn Fn(Config) -> kube::Result<Client> + Send + Sync>;

/// Obtains a new token of a ServiceAccount.
type TokenSource = Box<dyn Fn() -> BoxFuture<'static, Result<String, ApiError>> + Send + Sync>;

/// kube's own HTTP clients.
pub fn over_the_network() -> ClientMaker {
    Arc::new(Client::try_from)
}

/// Makes a new HTTP client whenever the credentials of the last have been replaced, or have expired.
pub struct Sessions {
    config: Config,
    make_client: ClientMaker,
    credentials: Arc<Credentials>,
    /// Where the tokens come from, if the connection speaks as a ServiceAccount.
    pub token_source: Option<TokenSource>,
    open: tokio::sync::Mutex<Option<Session>>,
}

/// An HTTP client with one set of credentials.
#[derive(Clone)]
pub struct Session {
    pub client: Client,
    identity: Identity,
}

#[derive(Clone)]
enum Identity {
    Own(Arc<Login>),
    ServiceAccount { renew_at: Instant },
}

impl Sessions {
    pub fn new(mut config: Config, make_client: ClientMaker) -> Self {
        // kube's retries would outlast our deadlines and our Lease.
        config.default_retry = false;
        let user_agent = http::HeaderValue::from_static(concat!("aws-ccm/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, user_agent));
        let credentials = Credentials::shared(&config);
        Self { config, make_client, credentials, token_source: None, open: tokio::sync::Mutex::default() }
    }

    /// The open session, or a new one if its credentials have been replaced or are due.
    pub async fn current(&self) -> Result<Session, ApiError> {
        let mut open = self.open.lock().await;
        let session = match &self.token_source {
            Some(new_token) => self.as_service_account(open.as_ref(), new_token).await?,
            None => self.as_ourselves(open.as_ref()).await?,
        };
        *open = Some(session.clone());
        Ok(session)
    }

    /// Takes note that a request in `session` has failed.
    pub async fn learn_from(&self, error: &ApiError, session: &Session) {
        let is_unauthenticated = error.status() == Some(401);
        if is_unauthenticated && let Identity::Own(login) = &session.identity {
            self.credentials.reject(login).await;
        }
        // A new client reads the certificate's files again. And when one pooled connection has gone silent, the
        // others usually have too.
        if is_unauthenticated || matches!(error, ApiError::Silent(_)) {
            *self.open.lock().await = None;
        }
    }

    async fn as_ourselves(&self, open: Option<&Session>) -> Result<Session, ApiError> {
        let login = self.credentials.current().await.map_err(|error| ApiError::Credentials(format!("{error:#}")))?;
        let client = match open {
            Some(Session { client, identity: Identity::Own(used) }) if *used == login => client.clone(),
            _ => self.client(self.credentials.user_with(&login))?,
        };
        Ok(Session { client, identity: Identity::Own(login) })
    }

    async fn as_service_account(&self, open: Option<&Session>, new_token: &TokenSource) -> Result<Session, ApiError> {
        if let Some(session @ Session { identity: Identity::ServiceAccount { renew_at }, .. }) = open
            && Instant::now() < *renew_at
        {
            return Ok(session.clone());
        }
        let user = AuthInfo { token: Some(new_token().await?.into()), ..AuthInfo::default() };
        let renew_at = Instant::now() + timing::SERVICE_ACCOUNT_TOKEN_LIFETIME.mul_f64(0.8);
        Ok(Session { client: self.client(user)?, identity: Identity::ServiceAccount { renew_at } })
    }

    fn client(&self, user: AuthInfo) -> Result<Client, ApiError> {
        let mut config = self.config.clone();
        config.auth_info = user;
        (self.make_client)(config).map_err(|error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            ApiError::Credentials(format!(
                "{cause}; a client certificate must match its key, and one of X.509 v1 must be issued again as v3"
            ))
        })
    }
}
