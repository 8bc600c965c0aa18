//! Finding the API server and our credentials for it.

use anyhow::Context;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// As the Go CCM does it: the given file, else the pod's ServiceAccount. `KUBECONFIG` is not read.
pub async fn for_controller(kubeconfig: Option<&str>, master: Option<&str>) -> anyhow::Result<Config> {
    let master = master.map(|url| url.parse().with_context(|| format!("--master: {url:?} is no URL"))).transpose()?;
    let mut config = match (kubeconfig, &master) {
        (Some(_), _) => for_user(kubeconfig, None).await?,
        (None, Some(master)) => Config::new(http::Uri::clone(master)),
        (None, None) => Config::incluster().context("not running in a pod; give --kubeconfig")?,
    };
    config.cluster_url = master.unwrap_or(config.cluster_url);
    Ok(config)
}

/// As kubectl does it: the given file, else `KUBECONFIG`, `~/.kube/config`, or the pod's ServiceAccount.
pub async fn for_user(kubeconfig: Option<&str>, context: Option<&str>) -> anyhow::Result<Config> {
    let file = match kubeconfig {
        Some(path) => Kubeconfig::read_from(path).with_context(|| format!("cannot read the kubeconfig {path}"))?,
        None => match (Kubeconfig::read(), Config::incluster()) {
            (Err(_), Ok(in_cluster)) if context.is_none() => return Ok(in_cluster),
            (file, _) => file.context("no usable kubeconfig; set KUBECONFIG or give --kubeconfig")?,
        },
    };
    let contexts = file.contexts.iter().map(|context| &*context.name).collect::<Vec<_>>().join(", ");
    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    config.with_context(|| format!("cannot use the kubeconfig, whose contexts are [{contexts}]"))
}
