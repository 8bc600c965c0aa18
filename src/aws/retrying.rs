//! Reads and writes that wait out throttling, for work that is a sequence of steps. Starting such work over would cost
//! more calls. A queue, which retries by itself, uses the single tries in `caller` that these are made of.

use super::{
    caller::{Caller, Token},
    errors::SdkRequest,
    paging::Page,
};
use crate::model::{
    action::Action,
    aws_error::{AwsError, ErrorKind},
    change::Change,
};

/// How often a throttled call is tried. With the pacer's backoff, that takes some 15 seconds.
const MAX_TRIES: usize = 7;

impl Caller {
    pub async fn read<T, F: SdkRequest<T>>(&self, action: Action, send: impl Fn() -> F) -> Result<T, AwsError> {
        self.until_not_throttled(self.token(action).await, async |token| self.read_once(token, send()).await).await
    }

    /// Reads a listing. `send` asks for the page at a cursor, with a size of up to `largest`. `page` takes a reply
    /// apart.
    pub async fn read_all<T, R, F: SdkRequest<R>>(
        &self,
        action: Action,
        largest: i32,
        send: impl Fn(Option<String>, i32) -> F,
        page: impl Fn(&R) -> Page<T>,
    ) -> Result<Vec<T>, AwsError> {
        let fetch = async |token, cursor: Option<String>, size| {
            let read = async |token| self.read_once(token, send(cursor.clone(), size)).await;
            Ok(page(&self.until_not_throttled(token, read).await?))
        };
        self.sized_pages(self.token(action).await, largest, fetch).await
    }

    /// Makes a change. A dry run gets no reply, and an error says what was being changed.
    pub async fn write<T, F: SdkRequest<T>>(
        &self,
        action: Action,
        change: Change,
        send: impl Fn() -> F,
    ) -> Result<Option<T>, AwsError> {
        self.write_with(self.token_for_change(action).await, change, send).await
    }

    /// Makes a change for a caller that has waited for the first token already.
    pub async fn write_with<T, F: SdkRequest<T>>(
        &self,
        token: Token,
        change: Change,
        send: impl Fn() -> F,
    ) -> Result<Option<T>, AwsError> {
        let write = async |token| self.write_once(token, &change, send()).await;
        self.until_not_throttled(token, write).await.map_err(|error| {
            let message = format!("cannot {} {} ({}): {}", change.verb, change.noun, change.subject, error.message);
            AwsError { message, ..error }
        })
    }

    async fn until_not_throttled<T>(
        &self,
        token: Token,
        call: impl AsyncFn(Token) -> Result<T, AwsError>,
    ) -> Result<T, AwsError> {
        let action = token.action();
        let mut outcome = call(token).await;
        for _ in 1..MAX_TRIES {
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Throttled) {
                break;
            }
            outcome = call(self.token(action).await).await;
        }
        outcome
    }
}

/// Takes an error with one of these codes for success, since it says that things are as they should be.
pub fn unless_done_already(outcome: Result<(), AwsError>, codes: &[&str]) -> Result<(), AwsError> {
    match outcome {
        Err(error) if codes.contains(&&*error.code) => Ok(()),
        outcome => outcome,
    }
}

/// What a dry run has for the ID of something that it would create.
pub fn placeholder(name: &str) -> String {
    format!("(new {name})")
}
