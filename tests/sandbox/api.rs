//! A blocking client for the API server, in plain JSON.

use std::time::Duration;

use kube::{Client, Config, config::Kubeconfig};
use serde_json::Value;

use super::RUNTIME;

#[derive(Clone)]
pub struct Api(pub Client);

impl Api {
    pub fn new(kubeconfig: &str) -> Self {
        RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).unwrap();
            let mut config = Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
            config.default_retry = false;
            config.proxy_url = None;
            Self(Client::try_from(config).unwrap())
        })
    }

    /// The error is the HTTP status, or 0 if there was none, and the message. A body that is not JSON is a string.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, (u16, String)> {
        let content_type = match method {
            "PATCH" if path.ends_with("/status") => "application/strategic-merge-patch+json",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", content_type).body(body).unwrap();
        match RUNTIME
            .block_on(async { tokio::time::timeout(Duration::from_secs(60), self.0.request_text(request)).await })
        {
            Ok(Ok(text)) => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
            Ok(Err(kube::Error::Api(status))) => Err((status.code, status.message)),
            Ok(Err(error)) => Err((0, format!("{error:?}"))),
            Err(_) => Err((0, "timed out".into())),
        }
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        self.call(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error:?}"))
    }

    /// `None` if it does not exist.
    pub fn get(&self, path: &str) -> Option<Value> {
        match self.call("GET", path, &Value::Null) {
            Err((404, _)) => None,
            outcome => Some(outcome.unwrap()),
        }
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).unwrap()["items"].as_array().cloned().unwrap_or_default()
    }
}
