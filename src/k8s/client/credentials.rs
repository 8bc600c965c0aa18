//! Our credentials for the API server, loaded as kubectl loads them and shared by all connections.
//!
//! kube would run an exec plugin several times for each client, and send a token file's final newline. So it is only
//! ever handed a plain token or certificate.

use std::{collections::BTreeMap, io::IsTerminal, process::Stdio, sync::Arc};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::{
    Config,
    config::{AuthInfo, ExecConfig, ExecInteractiveMode},
};
use serde::Deserialize;
use serde_json::json;
use tokio::{process::Command, sync::Mutex, time::Instant};

use crate::{clock, model::time, text, timing};

/// The token or certificate of one user, which is read again when it expires or is refused.
pub struct Credentials {
    /// The user as the kubeconfig has it.
    user: AuthInfo,
    loaded: Mutex<Option<Loaded>>,
}

struct Loaded {
    login: Arc<Login>,
    at: Instant,
    until: Option<Instant>,
}

/// What a token file or a plugin gave. With neither it is empty.
#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Login {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Credentials {
    /// The credentials for this server and user. They exist once, even if several flags name the same kubeconfig. The
    /// program has one thread.
    pub fn shared(config: &Config) -> Arc<Self> {
        thread_local! {
            static ALL: parking_lot::Mutex<BTreeMap<String, Arc<Credentials>>> = parking_lot::Mutex::default();
        }
        let key = json!([config.cluster_url.to_string(), config.auth_info]).to_string();
        let new = || Arc::new(Self { user: config.auth_info.clone(), loaded: Mutex::default() });
        ALL.with(|all| all.lock().entry(key).or_insert_with(new).clone())
    }

    pub async fn current(&self) -> anyhow::Result<Arc<Login>> {
        let mut loaded = self.loaded.lock().await;
        if let Some(Loaded { login, until, .. }) = &*loaded
            && until.is_none_or(|until| Instant::now() < until)
        {
            return Ok(login.clone());
        }
        let (login, lifetime) = match (&self.user.token_file, &self.user.exec) {
            (Some(path), _) => {
                // Some installers remove the file once it has been read.
                let previous = loaded.as_ref().map(|loaded| loaded.login.clone());
                let login = read_token(path).or_else(|error| previous.ok_or(error))?;
                (login, Some(timing::FILE_RELOAD_PERIOD))
            }
            (None, Some(plugin)) if self.user.token.is_none() => {
                let login = run(plugin).await?;
                let lifetime = login.expiration_timestamp.map(|expiry| time::between(clock::wall(), expiry));
                (Arc::new(login), lifetime)
            }
            _ => (Arc::default(), None),
        };
        let at = Instant::now();
        let until = lifetime.and_then(|lifetime| at.checked_add(lifetime.max(timing::MIN_LOGIN_LIFETIME)));
        Ok(loaded.insert(Loaded { login, at, until }).login.clone())
    }

    /// Has `login` loaded again, unless another connection has seen to that already.
    pub async fn reject(&self, login: &Arc<Login>) {
        if let Some(loaded) = &mut *self.loaded.lock().await
            && Arc::ptr_eq(&loaded.login, login)
        {
            loaded.until = Some(loaded.at + timing::MIN_LOGIN_LIFETIME);
        }
    }

    /// The user for kube, with `login` in place of the file or the plugin.
    pub fn user_with(&self, login: &Login) -> AuthInfo {
        let mut user = AuthInfo { token_file: None, exec: None, ..self.user.clone() };
        if let Some(token) = &login.token {
            user.token = Some(token.clone().into());
        }
        if let (Some(certificate), Some(key)) = (&login.client_certificate_data, &login.client_key_data) {
            // kube joins the two, and each must end its last line.
            user.client_certificate_data = Some(BASE64_STANDARD.encode(format!("{certificate}\n")));
            user.client_key_data = Some(BASE64_STANDARD.encode(format!("{key}\n")).into());
        }
        user
    }
}

fn read_token(path: &str) -> anyhow::Result<Arc<Login>> {
    let token = text::read(path).map_err(anyhow::Error::from).and_then(|token| clean_token(&token));
    let token = token.with_context(|| format!("cannot use the token file {path}"))?;
    Ok(Arc::new(Login { token: Some(token), ..Login::default() }))
}

/// Trims a token and checks it. kube panics on one that is no legal value of a header.
pub fn clean_token(text: &str) -> anyhow::Result<String> {
    let token = text.trim();
    ensure!(!token.is_empty() && !token.contains(char::is_control), "a token must be one line of text");
    Ok(token.into())
}

/// Speaks Kubernetes' ExecCredential protocol.
async fn run(plugin: &ExecConfig) -> anyhow::Result<Login> {
    #[derive(Deserialize)]
    struct Reply {
        status: Login,
    }

    let program = plugin.command.as_deref().context("the kubeconfig's exec plugin has no command")?;
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": { "interactive": interactive, "cluster": plugin.cluster },
    });
    let variables = plugin.env.iter().flatten().filter_map(|pair| pair.get("name").zip(pair.get("value")));
    let child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let hint = plugin.install_hint.as_deref().map(|hint| format!(" ({})", hint.trim())).unwrap_or_default();
    let output =
        child.with_context(|| format!("cannot run the exec plugin {program}{hint}"))?.wait_with_output().await?;
    ensure!(output.status.success(), "the exec plugin {program} ended with {}", output.status);

    // The parser's error would quote the output, which may hold a secret.
    let reply = serde_saphyr::from_slice::<Reply>(&output.stdout).ok();
    let mut login = reply.with_context(|| format!("the exec plugin {program} printed no ExecCredential"))?.status;
    login.token = login.token.as_deref().filter(|token| !token.is_empty()).map(clean_token).transpose()?;
    Ok(login)
}
