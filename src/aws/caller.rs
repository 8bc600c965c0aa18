//! Making a call to any AWS service: at its action's pace, within a deadline, and with one kind of error.
//!
//! Nothing is retried here. Whoever wants another try waits for another token.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::{
    error_log::ErrorLog,
    errors::{self, SdkRequest},
    quotas::{self, ElbCategory},
};
use crate::{
    metrics::SiteMetrics,
    model::{
        action::{Action, Api},
        aws_error::{AwsError, ErrorKind},
        change::{Change, Importance},
        ids::{InstanceId, SiteName},
        quota::Quota,
    },
    plan::lookup::{
        bisection::{Bisection, FailedBatch},
        page_size::PageSize,
    },
    runtime::{
        authority::{Authority, NotLeader, Permit},
        change_log,
        pacer::{CallOutcome, SharedPacer},
    },
    timing,
};

/// The pace and the recent failures of each action, in one account and region.
pub struct Caller {
    /// The bucket of each [`Action`].
    buckets: BTreeMap<Action, Bucket>,
    /// The overall bucket of each version of ELB's API.
    overall_buckets: BTreeMap<Api, OverallBucket>,
    authority: Arc<Authority>,
    pub metrics: SiteMetrics,
    calls_out: TaskTracker,
}

struct Bucket {
    /// The actions of one [`ElbCategory`] share their pace.
    pace: Arc<SharedPacer>,
    error_log: Mutex<ErrorLog>,
    page_size: Mutex<PageSize>,
}

/// The bucket that every call of an API takes a token from, after one from its own.
struct OverallBucket {
    pace: SharedPacer,
    /// The calls that are not about targets queue here first. So they get at most every second token that targets want.
    slow_lane: tokio::sync::Mutex<()>,
}

/// The right to make one call now.
pub struct Token(Action);

impl Token {
    pub(super) fn action(&self) -> Action {
        self.0
    }
}

impl Caller {
    /// Makes the caller of a `site`, which is `None` if the cluster has only one.
    pub fn new(site: Option<SiteName>, quota: impl Fn(Action) -> Quota, authority: Arc<Authority>) -> Self {
        let mut shared_paces = BTreeMap::new();
        let mut bucket = |action: Action| {
            let own_pace = Arc::new(SharedPacer::new(quota(action)));
            let pace = match ElbCategory::of(action) {
                Some(category) => shared_paces.entry((action.api(), category)).or_insert(own_pace).clone(),
                None => own_pace,
            };
            Bucket { pace, error_log: Mutex::default(), page_size: Mutex::default() }
        };
        let overall = || OverallBucket { pace: SharedPacer::new(quotas::ALL_OF_ELB), slow_lane: Default::default() };
        Self {
            buckets: Action::all().map(|action| (action, bucket(action))).collect(),
            overall_buckets: [Api::Clb, Api::Nlb].map(|api| (api, overall())).into(),
            authority,
            metrics: SiteMetrics::new(site),
            calls_out: TaskTracker::new(),
        }
    }

    fn bucket(&self, action: Action) -> &Bucket {
        &self.buckets[&action]
    }

    pub(super) fn page_size(&self, action: Action) -> &Mutex<PageSize> {
        &self.bucket(action).page_size
    }

    pub fn has_calls_out(&self) -> bool {
        !self.calls_out.is_empty()
    }

    /// The error of each action whose latest call has failed.
    pub fn failures(&self) -> Vec<AwsError> {
        self.buckets.values().filter_map(|bucket| bucket.error_log.lock().latest.clone()).collect()
    }

    pub(super) fn next_token_at(&self, action: Action, now: Instant) -> Instant {
        now + self.bucket(action).pace.pacer.lock().until_next_token(now)
    }

    pub async fn token(&self, action: Action) -> Token {
        self.bucket(action).pace.take_token().await;
        if let Some(overall) = self.overall_buckets.get(&action.api()) {
            let is_for_targets = ElbCategory::of(action) == Some(ElbCategory::Registering);
            let _lane = if is_for_targets { None } else { Some(overall.slow_lane.lock().await) };
            overall.pace.take_token().await;
        }
        Token(action)
    }

    /// A token for a write. A dry run makes no such call, and so does not wait.
    pub async fn token_for_change(&self, action: Action) -> Token {
        if self.authority.is_dry_run() { Token(action) } else { self.token(action).await }
    }

    /// Sends a request once. Whatever changes something goes through [`write_once`](Self::write_once) instead.
    pub(super) async fn read_once<T>(&self, Token(action): Token, request: impl SdkRequest<T>) -> Result<T, AwsError> {
        let _out = self.calls_out.token();
        let started = Instant::now();
        let result = match tokio::time::timeout(timing::CALL_DEADLINE, Box::pin(request)).await {
            Ok(result) => result.map_err(|error| errors::translate(action, &error, &self.metrics)),
            Err(_) => {
                let message = format!("none came in {:?}", timing::CREDENTIALS_DEADLINE);
                Err(AwsError::new(action, AwsError::NO_CREDENTIALS, message))
            }
        };
        let result = result.map_err(|error| AwsError { site: self.metrics.site.clone(), ..error });
        self.record(action, result.as_ref().err(), started.elapsed());
        result
    }

    /// Sends a request that changes something, once. Only a leader does. A dry run logs the change, and gets no reply.
    pub(super) async fn write_once<T>(
        &self,
        token: Token,
        change: &Change,
        request: impl SdkRequest<T>,
    ) -> Result<Option<T>, AwsError> {
        let action = token.action();
        let not_leader = |error: NotLeader| AwsError::new(action, AwsError::NOT_LEADER, error.to_string());
        if self.authority.permit(change).map_err(not_leader)? == Permit::Pretend {
            return Ok(None);
        }
        let reply = self.authority.while_leading(self.read_once(token, request)).await.map_err(not_leader)??;
        change_log::made(change, Importance::Normal);
        Ok(Some(reply))
    }

    /// Makes `call` for `ids`, and again without any ID that fails it. Returns what did not get through.
    pub async fn bisect_on_bad_id(
        &self,
        first_token: Token,
        ids: Vec<InstanceId>,
        call: impl AsyncFn(Token, &[InstanceId]) -> Result<(), AwsError>,
    ) -> Vec<FailedBatch> {
        let action = first_token.action();
        let mut first_token = Some(first_token);
        let mut bisection = Bisection::new(ids);
        while let Some(ids) = bisection.next_call() {
            let token = match first_token.take() {
                Some(token) => token,
                None => self.token(action).await,
            };
            if let Err(error) = call(token, &ids).await {
                bisection.fail(ids, error);
            }
        }
        bisection.into_failures()
    }

    /// Tells the pacer, the metrics and the log how a call went.
    fn record(&self, action: Action, error: Option<&AwsError>, took: Duration) {
        let outcome = match error.map(AwsError::kind) {
            Some(ErrorKind::Throttled) => CallOutcome::Throttled,
            Some(ErrorKind::NoAccess) => CallOutcome::Failed,
            // An error about one request must not slow down the others. Its caller backs off.
            _ => CallOutcome::Answered,
        };
        let bucket = self.bucket(action);
        let now = Instant::now();
        bucket.pace.pacer.lock().record(outcome, took, now, fastrand::f64());
        self.metrics.record_call(action, error, took);
        match error {
            Some(error) => bucket.error_log.lock().log_failure(error, now),
            None => bucket.error_log.lock().log_success(action, now),
        }
    }
}
