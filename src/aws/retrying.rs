//! Calls for work that is a sequence of steps. Starting over would cost more calls than waiting out a throttled one.

use std::error::Error;

use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use super::{errors::SdkError, paging::Page};
use crate::{
    aws::caller::{Caller, Token},
    model::{
        action::Action,
        aws_error::{AwsError, ErrorKind},
        change::Change,
    },
};

/// With the pacer's backoff, these take some 15 seconds.
const MAX_TRIES: usize = 7;

impl Caller {
    pub async fn read<T, E, F>(&self, action: Action, send: impl Fn() -> F) -> Result<T, AwsError>
    where
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        self.until_not_throttled(self.token(action).await, async |token| self.call(token, send()).await).await
    }

    /// `send` asks for the page at a cursor, with a size of up to `largest`. `page` takes a reply apart.
    pub async fn read_all<T, R, E, F>(
        &self,
        action: Action,
        largest: i32,
        send: impl Fn(Option<String>, i32) -> F,
        page: impl Fn(&R) -> Page<T>,
    ) -> Result<Vec<T>, AwsError>
    where
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<R, SdkError<E>>>,
    {
        let fetch = async |token, cursor: Option<String>, size| {
            let reply = self
                .until_not_throttled(token, async |token| self.call(token, send(cursor.clone(), size)).await)
                .await?;
            Ok(page(&reply))
        };
        self.sized_pages(self.token(action).await, largest, fetch).await
    }

    /// A dry run gets no reply. An error says what was being changed.
    pub async fn write<T, E, F>(
        &self,
        action: Action,
        change: Change,
        send: impl Fn() -> F,
    ) -> Result<Option<T>, AwsError>
    where
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        self.write_with(self.token_for_change(action).await, change, send).await
    }

    pub async fn write_with<T, E, F>(
        &self,
        token: Token,
        change: Change,
        send: impl Fn() -> F,
    ) -> Result<Option<T>, AwsError>
    where
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let call = async |token| self.mutate_for_reply(token, &change, send()).await;
        self.until_not_throttled(token, call).await.map_err(|error| {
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
