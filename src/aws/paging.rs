//! Reading a listing to its end.

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::info;

use super::{Token, caller::Caller};
use crate::{model::aws_error::AwsError, plan::lookup::page_size};

/// A listing longer than this is going round in circles.
const MAX_PAGES: usize = 10_000;

/// One reply of a listing.
pub struct Page<T> {
    pub items: Vec<T>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl<T> Page<T> {
    pub fn new(items: impl IntoIterator<Item = T>, cursor: Option<&str>) -> Self {
        Self { items: items.into_iter().collect(), cursor: cursor.filter(|cursor| !cursor.is_empty()).map(Into::into) }
    }
}

impl Caller {
    /// Follows every page of a listing whose API allows pages of `largest`. `fetch` gets the cursor and the size to ask
    /// for. A page that is too slow or too heavy is asked for again at half the size.
    pub(super) async fn sized_pages<T>(
        &self,
        token: Token,
        largest: i32,
        fetch: impl AsyncFn(Token, Option<String>, i32) -> Result<Page<T>, AwsError>,
    ) -> Result<Vec<T>, AwsError> {
        let action = token.action();
        let listing_size = Mutex::new(self.page_size(action).lock().first(largest, Instant::now()));
        let fetch_page = async |mut token, cursor: Option<String>| {
            let first_size = *listing_size.lock();
            let mut size = first_size;
            let page = loop {
                match fetch(token, cursor.clone(), size).await {
                    Ok(page) => break page,
                    Err(error) if error.is_about_size() => size = page_size::halved(size, largest).ok_or(error)?,
                    Err(error) => return Err(error),
                }
                token = self.token(action).await;
            };
            if size < first_size {
                info!("{action} now asks for pages of {size}, since larger ones fail");
                self.page_size(action).lock().reduce_to(size, Instant::now());
                *listing_size.lock() = size;
            }
            Ok(page)
        };
        self.pages(token, fetch_page).await
    }

    /// Follows every page, each at the price of a token. Only the lack of a cursor ends a listing: pages can be empty.
    pub(super) async fn pages<T>(
        &self,
        mut token: Token,
        fetch: impl AsyncFn(Token, Option<String>) -> Result<Page<T>, AwsError>,
    ) -> Result<Vec<T>, AwsError> {
        let action = token.action();
        let mut all = Vec::new();
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let page = fetch(token, cursor.clone()).await?;
            all.extend(page.items);
            if page.cursor.is_none() {
                return Ok(all);
            }
            if page.cursor == cursor {
                break;
            }
            cursor = page.cursor;
            token = self.token(action).await;
        }
        Err(AwsError::new(action, AwsError::BAD_RESPONSE, "the pages never end"))
    }
}
