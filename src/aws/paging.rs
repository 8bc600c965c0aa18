//! Reading a listing to its end.

use super::{Token, caller::Caller};
use crate::model::aws_error::AwsError;

/// A listing longer than this is going round in circles.
const MAX_PAGES: usize = 1000;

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
