//! Listing in pages of about the same weight, so that memory does not depend on how large the objects are.

use http::Method;
use serde::{Deserialize, de::DeserializeOwned};

use super::{connection::Connection, error::ApiError, request::parse};
use crate::timing;

/// A page is held in memory whole, and a Node with its images and managed fields can weigh from 2 kB to 100 kB.
const PAGE_BYTES: usize = 1 << 20;
/// The size of the first page, which is the smallest. It shows how many items the next can have.
const MIN_ITEMS: usize = 20;
const MAX_ITEMS: usize = 500;

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

impl Connection {
    /// Hands over a consistent listing item by item, and returns its resourceVersion. A page that times out is
    /// asked for again at half the size.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        selectors: &[(&str, &str)],
        mut each: impl FnMut(T),
    ) -> Result<String, ApiError> {
        let mut cursor = String::new();
        let mut limit = MIN_ITEMS;
        let mut max_items = MAX_ITEMS;
        loop {
            let query = url::form_urlencoded::Serializer::new(format!("limit={limit}"))
                .extend_pairs(selectors.iter().chain([&("continue", &*cursor)]).filter(|(_, value)| !value.is_empty()))
                .finish();
            let page_path = format!("{path}?{query}");
            let reply = match self.request(Method::GET, &page_path, None, timing::API_PAGE_DEADLINE).await {
                Err(ApiError::Silent(_) | ApiError::Refused { status: 504, .. }) if limit > MIN_ITEMS => {
                    max_items = (limit / 2).max(MIN_ITEMS);
                    limit = max_items;
                    continue;
                }
                outcome => outcome?,
            };
            let Page { metadata, items } = parse(&reply)?;
            let items: Vec<T> = items.unwrap_or_default();
            limit = (items.len() * PAGE_BYTES / reply.len()).clamp(MIN_ITEMS, max_items);
            for item in items {
                each(item);
            }
            if metadata.r#continue.is_empty() {
                return Ok(metadata.resource_version);
            }
            cursor = metadata.r#continue;
        }
    }
}
