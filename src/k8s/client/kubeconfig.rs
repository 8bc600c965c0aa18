//! Finding the API server and our credentials for it.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, Kubeconfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::ExposeSecret;

use super::{credentials::clean_token, kubeconfig_file};
use crate::{
    config::{
        proxy::{self, ProxyRules},
        settings::ApiServerSettings,
    },
    text,
};

/// Finds the API server as the Go CCM does: by the given file, or else as the pod's ServiceAccount. `KUBECONFIG` is not
/// read.
pub fn for_controller(kubeconfig: Option<&str>, master: Option<&str>) -> anyhow::Result<Config> {
    let master = master.map(|url| url.parse().with_context(|| format!("--master: {url:?} is no URL"))).transpose()?;
    match (kubeconfig, master) {
        (Some(path), master) => from_file(&kubeconfig_file::read(path.as_ref())?, None, master),
        (None, Some(master)) => config(master, &Cluster::default(), AuthInfo::default()),
        (None, None) => Config::incluster().context("not running in a pod; give --kubeconfig"),
    }
}

/// Finds the API server as kubectl does: by the given file, or else by `KUBECONFIG`, `~/.kube/config` or the pod's
/// ServiceAccount.
pub fn for_user(kubeconfig: Option<&str>, context: Option<&str>) -> anyhow::Result<Config> {
    const NO_KUBECONFIG: &str = "no usable kubeconfig; set KUBECONFIG or give --kubeconfig";
    let file = match kubeconfig {
        Some(path) => Some(kubeconfig_file::read(path.as_ref())?),
        None => kubeconfig_file::read_default().context(NO_KUBECONFIG)?,
    };
    match file {
        Some(file) => from_file(&file, context, None),
        None => Config::incluster().ok().filter(|_| context.is_none()).context(NO_KUBECONFIG),
    }
}

/// Finds the API server for a command that takes the controller's flags, but is run by a person.
pub fn for_tool(settings: &ApiServerSettings, context: Option<&str>) -> anyhow::Result<Config> {
    match settings.master.as_deref() {
        Some(master) => for_controller(settings.kubeconfig.as_deref(), Some(master)),
        None => for_user(settings.kubeconfig.as_deref(), context),
    }
}

/// Makes a client's settings from a kubeconfig. kube can do this too, but then it reads the proxy variables, and fails
/// on values that kubectl takes.
fn from_file(file: &Kubeconfig, context: Option<&str>, master: Option<Uri>) -> anyhow::Result<Config> {
    let select = || {
        let name = context.or(file.current_context.as_deref()).context("it has no current context")?;
        let context = file.contexts.iter().find(|named| named.name == name).and_then(|named| named.context.as_ref());
        let context = context.with_context(|| format!("it has no context {name:?}"))?;
        let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
        let cluster = cluster.and_then(|named| named.cluster.as_ref());
        let cluster = cluster.with_context(|| format!("it has no cluster {:?}", context.cluster))?;
        let user = file.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
        let server = match master {
            Some(master) => master,
            None => cluster.server.as_deref().unwrap_or_default().parse().context("the cluster's server is no URL")?,
        };
        config(server, cluster, user.and_then(|named| named.auth_info.clone()).unwrap_or_default())
    };
    select().with_context(|| {
        let contexts: Vec<_> = file.contexts.iter().map(|context| &*context.name).collect();
        format!("cannot use the kubeconfig, whose contexts are [{}]", contexts.join(", "))
    })
}

fn config(server: Uri, cluster: &Cluster, mut user: AuthInfo) -> anyhow::Result<Config> {
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(cluster.try_into()?);
    }
    if let Some(token) = user.token.take().filter(|token| !token.expose_secret().is_empty()) {
        user.token = Some(clean_token(token.expose_secret())?.into());
    }
    user.token_file.take_if(|path| path.is_empty());
    let mut config = Config::new(server);
    config.proxy_url = match cluster.proxy_url.as_deref() {
        Some("") | None => ProxyRules::from_env().proxy_for(&config.cluster_url)?,
        Some(url) => Some(proxy::parse_url(url)?),
    };
    config.root_cert = certificate_authorities(cluster).context("cannot read the cluster's CA")?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name.clone();
    config.auth_info = user;
    Ok(config)
}

/// The CAs that the kubeconfig names for the cluster. `None` leaves it to the system's.
fn certificate_authorities(cluster: &Cluster) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) if !data.is_empty() => {
            let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
            text::decode(&bytes.ok().context("certificate-authority-data is not base64")?).into_owned()
        }
        (_, Some(path)) if !path.is_empty() => text::read(path).context(path.clone())?,
        _ => return Ok(None),
    };
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).map(|der| Some(der.ok()?.to_vec()));
    certificates.collect::<Option<_>>().context("it is not in PEM").map(Some)
}
