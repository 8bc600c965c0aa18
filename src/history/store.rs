//! Reading and writing the history's ConfigMap.

use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    NAME,
    format::{self, Unreadable},
    record::{self, Record},
};
use crate::{
    k8s::{ApiError, Connection},
    model::change::{Change, Subject, Verb},
    runtime::authority::{Authority, NotLeader},
    timing,
};

/// Why the history cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the ConfigMap {NAME} cannot be read, since {0}")]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
}

impl StoreError {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Api(error) if error.status() == Some(403) => "Grant the rights to it, as manifests/base does.",
            Self::Api(error) => error.remedy(),
            Self::Unreadable(Unreadable::LaterVersion(_)) => {
                "Use the later aws-ccm that wrote it. To start a new history instead, save the ConfigMap and delete it."
            }
            Self::Unreadable(Unreadable::Damaged(_)) => "Restore the ConfigMap, or delete it to start a new history.",
            Self::NotLeader(_) => "The next leader carries on.",
        }
    }
}

fn path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps/{NAME}")
}

fn records_in(config_map: &ConfigMap) -> Result<Vec<Record>, Unreadable> {
    if config_map.binary_data.is_some() {
        return Err(Unreadable::Damaged("it has binaryData".into()));
    }
    config_map.data.as_ref().map_or(Ok(Vec::new()), format::decode)
}

/// The records, the oldest first. It is `None` if there is no such ConfigMap.
pub async fn read(connection: &Connection, namespace: &str) -> Result<Option<Vec<Record>>, StoreError> {
    let config_map: Option<ConfigMap> = connection.find(&path(namespace)).await?;
    Ok(config_map.as_ref().map(records_in).transpose()?)
}

/// Merges the `news` into the history, and returns whether that took a write. The write names the version that was
/// read, so it fails with a conflict if another install or an earlier leader has written in between.
pub async fn add(
    connection: &Connection,
    authority: &Authority,
    namespace: &str,
    news: &[Record],
) -> Result<bool, StoreError> {
    let path = path(namespace);
    let change = Change::new(Verb::Update, "history", Subject::Resource(NAME.into()));
    let config_map: ConfigMap = match connection.find(&path).await? {
        Some(config_map) => config_map,
        None => {
            let Some(ready) = connection.ready_for::<StoreError>(&change, authority).await? else { return Ok(false) };
            // RBAC can limit creation to one name only if it is by server-side apply. With no data in it, this
            // request takes nothing from a ConfigMap that somebody has created meanwhile.
            let empty = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": NAME } });
            let payload = Some(("application/apply-patch+yaml", &empty));
            ready.send(Method::PATCH, &format!("{path}?fieldManager=aws-ccm"), payload, timing::API_DEADLINE).await?
        }
    };
    let merged = record::without_repeats(records_in(&config_map)?.into_iter().chain(news.iter().cloned()));
    let data = format::encode(merged);
    let stored = config_map.data.unwrap_or_default();
    if data.iter().all(|(key, value)| stored.get(key) == Some(value)) {
        return Ok(false);
    }
    let Some(ready) = connection.ready_for::<StoreError>(&change, authority).await? else { return Ok(false) };
    let patch = json!({ "metadata": { "resourceVersion": config_map.metadata.resource_version }, "data": data });
    ready.write::<IgnoredAny>(Method::PATCH, &path, "application/merge-patch+json", &patch).await?;
    Ok(true)
}
