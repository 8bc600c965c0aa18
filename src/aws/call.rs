//! The SDK client behind a pace, a deadline and one kind of error. It never retries: callers do, at our pace.

use std::{
    collections::HashSet,
    error::Error,
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use aws_sdk_ec2::{
    error::{ProvideErrorMetadata, SdkError},
    types::Filter,
};
use parking_lot::Mutex;
use strum::IntoEnumIterator;
use tracing::{debug, info, warn};

use super::{
    pacer::{Outcome, Pacer},
    reply::NoReply,
};
use crate::{
    config::settings::Settings,
    metrics::{METRICS, request_label},
    model::{
        aws_error::{Action, AwsError, ErrorKind},
        ids::InstanceId,
        quota::Quota,
    },
    runtime::authority::{Authority, Permit},
    text::printable,
    timing,
};

/// A listing longer than this is going round in circles.
const MAX_PAGES: usize = 1000;

pub struct Ec2 {
    pub(super) sdk: aws_sdk_ec2::Client,
    /// One for each [`Action`], in its order.
    buckets: Vec<Bucket>,
    pub(super) authority: Arc<Authority>,
    /// Set when EC2 has rejected the parameter that asks for managed instances.
    pub(super) skip_managed_until: Mutex<Option<Instant>>,
}

struct Bucket {
    pacer: Mutex<Pacer>,
    /// Makes waiting for a token first come, first served.
    turn: tokio::sync::Mutex<()>,
    trouble: Mutex<Trouble>,
}

/// A spell of failures of one action, in which each error code is logged once.
#[derive(Default)]
struct Trouble {
    logged: HashSet<String>,
    /// A success ends the spell only from this time on.
    lasts_until: Option<Instant>,
}

/// The right to make one call now.
pub struct Token(pub(super) Action);

/// AWS's documented defaults, unless the settings say otherwise.
fn quota(action: Action, settings: &Settings) -> Quota {
    let (per_second, burst) = match action {
        Action::DescribeInstanceTopology => return settings.topology.quota,
        Action::DescribeInstances | Action::DescribeAvailabilityZones | Action::DescribeRouteTables => (20.0, 100),
        Action::CreateTags | Action::DeleteTags => match settings.tagging.as_ref().and_then(|tagging| tagging.quota) {
            Some(quota) => return quota,
            None => (10.0, 100),
        },
        // A little under the bucket of 50, because calls sent in a burst do not arrive in one.
        Action::CreateRoute
        | Action::DeleteRoute
        | Action::ModifyInstanceAttribute
        | Action::ModifyNetworkInterfaceAttribute => (5.0, 45),
    };
    Quota { per_second, burst }
}

impl Ec2 {
    pub(super) fn new(sdk: aws_sdk_ec2::Client, settings: &Settings, authority: Arc<Authority>) -> Self {
        let bucket = |action| Bucket {
            pacer: Mutex::new(Pacer::new(quota(action, settings), Instant::now())),
            turn: tokio::sync::Mutex::default(),
            trouble: Mutex::default(),
        };
        Self { sdk, buckets: Action::iter().map(bucket).collect(), authority, skip_managed_until: Mutex::default() }
    }

    fn bucket(&self, action: Action) -> &Bucket {
        &self.buckets[action as usize]
    }

    pub(super) async fn token(&self, action: Action) -> Token {
        let bucket = self.bucket(action);
        let _turn = bucket.turn.lock().await;
        loop {
            let Err(wait) = bucket.pacer.lock().take(Instant::now()) else { return Token(action) };
            // A call in flight may succeed meanwhile, and end a long backoff.
            tokio::time::sleep(wait.min(timing::TOKEN_RECHECK)).await;
        }
    }

    pub(super) async fn call<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        Token(action): Token,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, AwsError> {
        let started = Instant::now();
        let result = match tokio::time::timeout(timing::CALL_DEADLINE, Box::pin(request)).await {
            Ok(result) => result.map_err(|error| translate(action, &error)),
            Err(_) => Err(AwsError::new(
                action,
                AwsError::NO_CREDENTIALS,
                format!("none came in {:?}", timing::CREDENTIALS_DEADLINE),
            )),
        };
        self.account_for(action, result.as_ref().err(), started.elapsed());
        result
    }

    /// A call that changes something, which only a leader makes, and a dry run only logs.
    pub(super) async fn mutate<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        token: Token,
        change: impl Display,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<(), AwsError> {
        let permit = self.authority.permit(&change);
        if permit.map_err(|error| AwsError::new(token.0, AwsError::NOT_LEADER, error.to_string()))? == Permit::Proceed {
            self.call(token, request).await?;
            info!("did {change}");
        }
        Ok(())
    }

    /// Follows every page, each at the price of a token. Only the lack of a token ends a listing: pages can be empty.
    pub(super) async fn pages<T>(
        &self,
        mut token: Token,
        page: impl AsyncFn(Token, Option<String>) -> Result<(Vec<T>, Option<String>), AwsError>,
    ) -> Result<Vec<T>, AwsError> {
        let (action, mut all, mut cursor) = (token.0, Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let (items, next) = page(token, cursor.clone()).await?;
            all.extend(items);
            match next.filter(|next| !next.is_empty()) {
                None => return Ok(all),
                next if next == cursor => break,
                next => cursor = next,
            }
            token = self.token(action).await;
        }
        Err(AwsError::new(action, AwsError::BAD_RESPONSE, "the pages never end"))
    }

    /// Makes `call` for `ids`. If one of them fails it, the others are tried again without it: at once if EC2 names
    /// the culprit, else by halves. Any other error is for the caller to retry. Returns what failed.
    pub(super) async fn bisect_on_bad_id(
        &self,
        token: Token,
        ids: Vec<InstanceId>,
        call: impl AsyncFn(Token, &[InstanceId]) -> Result<(), AwsError>,
    ) -> Vec<(Vec<InstanceId>, AwsError)> {
        let (action, mut token) = (token.0, Some(token));
        let (mut pending, mut failed) = (vec![ids], Vec::new());
        while let Some(mut ids) = pending.pop() {
            // An empty list would mean every instance of the account.
            if ids.is_empty() {
                continue;
            }
            let token = match token.take() {
                Some(token) => token,
                None => self.token(action).await,
            };
            match call(token, &ids).await {
                Ok(()) => {}
                Err(error) if !error.is_about_an_id() => {
                    ids.extend(pending.drain(..).flatten());
                    failed.push((ids, error));
                }
                Err(error) if ids.len() == 1 || ids.iter().any(|id| error.names(id)) => {
                    let alone = ids.len() == 1;
                    let (culprits, others) = ids.into_iter().partition(|id| alone || error.names(id));
                    pending.push(others);
                    failed.push((culprits, error));
                }
                Err(_) => pending.extend([ids.split_off(ids.len() / 2), ids]),
            }
        }
        failed
    }

    fn account_for(&self, action: Action, error: Option<&AwsError>, took: Duration) {
        let bucket = self.bucket(action);
        let outcome = match error.map(AwsError::kind) {
            Some(ErrorKind::Throttled) => Outcome::Throttled,
            Some(ErrorKind::NoAccess) => Outcome::Failed,
            // An error about one request must not slow down the others. Its caller backs off.
            _ => Outcome::Answered,
        };
        let now = Instant::now();
        bucket.pacer.lock().record(outcome, took, now, fastrand::f64());
        let mut trouble = bucket.trouble.lock();
        let Some(error) = error else {
            METRICS.aws_duration.get_or_create(&request_label(action)).observe(took.as_secs_f64());
            if trouble.lasts_until.is_some_and(|until| until <= now) {
                *trouble = Trouble::default();
                info!("{action} works again");
            }
            return;
        };
        METRICS.aws_errors.get_or_create(&request_label(action)).inc();
        if outcome == Outcome::Throttled {
            METRICS.aws_throttled.get_or_create(&[("operation_name", action.into())]).inc();
        }
        // These are everyday replies, which the caller reports if they matter.
        if error.is_about_an_id() || error.kind() == ErrorKind::Rejected {
            return debug!("{error}");
        }
        let lasts_until = if error.is_about_every_call() { now } else { now + timing::RECOVERY_TIME };
        trouble.lasts_until = trouble.lasts_until.max(Some(lasts_until));
        if trouble.logged.insert(error.code.clone()) {
            warn!(remedy = error.remedy(), "{error}");
        } else {
            debug!("{error}");
        }
    }
}

pub(super) fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(|value| value.to_string()).collect())).build()
}

fn translate<E: ProvideErrorMetadata + Error + 'static>(action: Action, error: &SdkError<E>) -> AwsError {
    let no_reply = anyhow::Chain::new(error).find_map(|cause| cause.downcast_ref::<NoReply>());
    let status = match no_reply {
        Some(&NoReply::Incomplete(status)) => Some(status),
        _ => error.raw_response().map(|response| response.status().as_u16()),
    };
    if let Some(status @ 400..) = status {
        let labels =
            vec![("service", "EC2".into()), ("operation", action.to_string()), ("status_code", status.to_string())];
        METRICS.aws_status.get_or_create(&labels).inc();
    }
    let code = error.code().unwrap_or(match (no_reply, error) {
        (Some(NoReply::Unreachable(_)), _) => AwsError::UNREACHABLE,
        (Some(NoReply::TimedOut), _) => AwsError::TIMEOUT,
        // The request never came as far as being sent. The SDK has no one type for failures to get credentials.
        (None, SdkError::DispatchFailure(_)) => AwsError::NO_CREDENTIALS,
        _ => AwsError::BAD_RESPONSE,
    });
    let message = error.message().map_or_else(|| causes(error), str::to_owned);
    AwsError::new(action, &printable(&format!("{code:.100}")), printable(&message))
}

pub(super) fn causes(error: &(dyn Error + 'static)) -> String {
    anyhow::Chain::new(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
