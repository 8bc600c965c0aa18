//! Acting as a controller's own ServiceAccount, for `--use-service-account-credentials`.

use std::sync::Arc;

use futures::FutureExt;
use serde_json::{Value, json};

use super::{connection::Connection, error::ApiError};
use crate::timing;

const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";

impl Connection {
    /// Acts as a ServiceAccount in `kube-system`, whose tokens `issuer` obtains.
    pub fn acting_as(mut self, account: &'static str, issuer: Arc<Self>) -> Self {
        self.sessions.token_source = Some(Box::new(move || request_token(issuer.clone(), account).boxed()));
        self
    }
}

/// Creates the account only if its token cannot be had, because the Go Helm chart's role may not `get` ServiceAccounts.
async fn request_token(issuer: Arc<Connection>, account: &str) -> Result<String, ApiError> {
    let path = format!("{ACCOUNTS}/{account}/token");
    let request = json!({ "spec": { "expirationSeconds": timing::SERVICE_ACCOUNT_TOKEN_LIFETIME.as_secs() } });
    let granted: Value = match issuer.post(&path, &request).await {
        Err(error) if error.status() == Some(404) => {
            match issuer.post::<Value>(ACCOUNTS, &json!({ "metadata": { "name": account } })).await {
                Err(error) if error.status() != Some(409) => return Err(error),
                _ => issuer.post(&path, &request).await?,
            }
        }
        outcome => outcome?,
    };
    Ok(granted["status"]["token"].as_str().unwrap_or_default().to_owned())
}
