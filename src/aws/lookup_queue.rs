//! Open questions and their latest answers. Nodes ask one at a time and never wait; calls take many at once.
//!
//! Say that 250 Nodes join. Each is planned, finds no answer for its instance, and [`ask`](LookupQueue::ask)s. When
//! there is a token, a call [`take`](LookupQueue::take)s the first 195 questions, and [`answer`](LookupQueue::answer)s
//! each from its reply. That puts those Nodes into the controllers' inboxes, and their next plans
//! [`peek`](LookupQueue::peek) at the answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{Token, askers::Askers, caller::Caller};
use crate::{
    model::{
        action::Action,
        aws_error::AwsError,
        ids::NodeName,
        lookup::{Answer, Lookup, LookupFailure, Urgency},
        node::NodeRef,
    },
    plan::lookup::{
        lanes::{Lane, Lanes},
        spacing::{NextCall, Purpose, RoutineChecks, Spacing},
    },
    runtime::inbox::Subscribers,
};

/// The most calls that one queue has in flight.
const MAX_CALLS: usize = 4;

/// Questions about a `K`, each with a detail `Q`, whose answer is a `V`.
pub struct LookupQueue<K, Q, V> {
    state: Mutex<State<K, Q, V>>,
    asked: Notify,
    answered: Arc<Subscribers<NodeName>>,
    routine: RoutineChecks,
    follower: Option<Action>,
}

struct State<K, Q, V> {
    entries: BTreeMap<K, Box<Entry<Q, V>>>,
    /// The keys of all open questions, in the order in which they go into calls.
    lanes: Lanes<K>,
    /// What fails every call at present, whatever it asks.
    general_failure: Option<LookupFailure>,
    paused_until: Option<Instant>,
}

/// All that is kept for one key.
struct Entry<Q, V> {
    answer: Option<Answer<V>>,
    /// Whether the latest answer was an error about this very key.
    was_rejected: bool,
    /// The open question. It is boxed because most entries have none.
    question: Option<Box<Question<Q>>>,
    /// The Nodes that are told of every answer. The entry is dropped when they are all gone.
    askers: Askers,
}

struct Question<Q> {
    detail: Q,
    since: Instant,
    /// When a call first failed for this very question, whatever other calls have done since.
    failed: Option<Instant>,
    /// The latest error that was about this question's call alone.
    error: Option<Arc<AwsError>>,
}

impl<Q, V> Entry<Q, V> {
    fn tell_askers(&self, subscribers: &Subscribers<NodeName>) {
        for asker in self.askers.iter() {
            subscribers.send(&asker.name);
        }
    }
}

impl<Q> Question<Q> {
    fn failure(&self, general: Option<&LookupFailure>) -> Option<LookupFailure> {
        let error = general.map(|general| &general.error).or(self.error.as_ref())?;
        let since = self.failed.or(general.map(|general| general.since))?;
        Some(LookupFailure { error: error.clone(), since: since.max(self.since) })
    }
}

impl<K: Clone + Ord, Q: Clone, V: Clone> LookupQueue<K, Q, V> {
    pub fn new(answered: Arc<Subscribers<NodeName>>) -> Self {
        let state =
            State { entries: BTreeMap::new(), lanes: Lanes::default(), general_failure: None, paused_until: None };
        Self {
            state: Mutex::new(state),
            asked: Notify::new(),
            answered,
            routine: RoutineChecks::UNLIMITED,
            follower: None,
        }
    }

    pub fn with_routine_checks(self, routine: RoutineChecks) -> Self {
        Self { routine, ..self }
    }

    /// Says that the answers lead to questions for `action`, whose calls are scarce. Calls are then hurried, so that
    /// their answers catch the next call of that action.
    pub fn followed_by(self, action: Action) -> Self {
        Self { follower: Some(action), ..self }
    }

    /// What is known about `key` now.
    pub fn peek(&self, key: &K) -> Lookup<V> {
        let state = self.state.lock();
        let Some(entry) = state.entries.get(key) else { return Lookup::default() };
        let failure = entry.question.as_ref().and_then(|question| question.failure(state.general_failure.as_ref()));
        Lookup { answer: entry.answer.clone(), failure }
    }

    /// Opens a question, or brings an open one up to date and forward in the queue.
    pub fn ask(&self, key: K, detail: Q, urgency: Urgency, asker: NodeRef) {
        let state = &mut *self.state.lock();
        let new_entry =
            || Box::new(Entry { answer: None, was_rejected: false, question: None, askers: Askers::default() });
        let entry = state.entries.entry(key.clone()).or_insert_with(new_entry);
        let is_new_question = entry.question.is_none();
        let is_new_asker = entry.askers.insert(&asker);
        let question = match &mut entry.question {
            Some(open) if state.lanes.is_in_flight(&key) => open,
            Some(open) => {
                open.detail = detail;
                open
            }
            none => none.insert(Box::new(Question { detail, since: Instant::now(), failed: None, error: None })),
        };
        // Whoever joins while calls are failing has not heard of that yet. The other askers have.
        if (is_new_question || is_new_asker) && question.failure(state.general_failure.as_ref()).is_some() {
            self.answered.send(&asker.name);
        }
        state.lanes.add(key, urgency, if entry.was_rejected { Lane::Suspect } else { Lane::Fresh });
        self.asked.notify_one();
    }

    pub(super) fn unanswered(&self) -> usize {
        self.state.lock().entries.values().filter(|entry| entry.question.is_some() && entry.answer.is_none()).count()
    }

    /// Drops the question about `key`, and its answer.
    pub(super) fn forget(&self, key: &K) {
        let mut state = self.state.lock();
        if state.entries.remove(key).is_some() {
            state.lanes.cancel(key);
        }
    }

    /// Drops what only Nodes that are gone have asked about.
    pub fn sweep(&self, exists: &impl Fn(&NodeRef) -> bool) {
        self.retain(|entry| entry.askers.retain(exists));
    }

    /// Tidies a queue whose answers nobody reads. It drops the answers, gives up the questions that are older than
    /// `limit`, and returns how many it gave up.
    pub(super) fn expire(&self, limit: Duration) -> usize {
        let mut given_up = 0;
        self.retain(|entry| {
            let Some(question) = &entry.question else { return false };
            let is_too_old = question.since.elapsed() > limit;
            given_up += usize::from(is_too_old);
            !is_too_old
        });
        given_up
    }

    fn retain(&self, mut keep: impl FnMut(&mut Entry<Q, V>) -> bool) {
        let State { entries, lanes, .. } = &mut *self.state.lock();
        for (key, _) in entries.extract_if(.., |_, entry| !keep(entry)) {
            lanes.cancel(&key);
        }
    }

    /// Calls `fetch` whenever a call is worth making and there is a token for it. The batch is to be taken only then,
    /// so that it holds whatever was asked during the wait.
    pub(super) async fn serve<F: Future<Output = ()>>(
        &self,
        caller: &Caller,
        action: Action,
        full: usize,
        fetch: impl Fn(Token) -> F,
    ) {
        let mut calls = FuturesUnordered::new();
        let mut spacing = Spacing::new(self.routine, Instant::now());
        loop {
            let token = async {
                self.worth_a_call(caller, full, &spacing).await;
                caller.token(action).await
            };
            tokio::select! {
                // A call that was just pushed takes its batch before the queue is looked at again.
                biased;
                Some((purpose, took)) = calls.next() => spacing.end(purpose, took),
                token = token, if calls.len() < MAX_CALLS => {
                    let now = Instant::now();
                    let purpose = self.state.lock().lanes.purpose(now).unwrap_or(Purpose::Routine);
                    spacing.begin(purpose, now);
                    calls.push(fetch(token).map(move |()| (purpose, now.elapsed())));
                }
            }
        }
    }

    /// Waits until there is something to ask, and the `spacing` allows a call for it.
    async fn worth_a_call(&self, caller: &Caller, full: usize, spacing: &Spacing) {
        loop {
            let now = Instant::now();
            let (purpose, is_full, next_opening, paused_until) = {
                let State { lanes, paused_until, .. } = &*self.state.lock();
                let is_full = self.batch_size(lanes, full, now) == full;
                (lanes.purpose(now), is_full, lanes.next_opening(now), *paused_until)
            };
            let mut look_again = next_opening;
            if let Some(purpose) = purpose {
                let follower_at = self.follower.map(|action| caller.next_token_at(action, now));
                let not_before = spacing.not_before(NextCall { purpose, is_full, follower_at }, now);
                let Some(at) = paused_until.max(not_before).filter(|&at| now < at) else {
                    return;
                };
                look_again = Some(next_opening.map_or(at, |opening| opening.min(at)));
            }
            match look_again {
                Some(at) => drop(tokio::time::timeout_at(at, self.asked.notified()).await),
                None => self.asked.notified().await,
            }
        }
    }

    /// How many questions the next call may have, if it has room for `most`.
    fn batch_size(&self, lanes: &Lanes<K>, most: usize, now: Instant) -> usize {
        match (self.routine, lanes.purpose(now)) {
            (RoutineChecks::KeepApart { .. }, Some(Purpose::Urgent)) => lanes.urgent_front(most, now),
            (RoutineChecks::KeepApart { batch, .. }, _) => most.min(batch),
            (RoutineChecks::FillRoom { .. }, _) => most.min(lanes.ready(now)),
        }
    }

    /// The details of the first of the most urgent fresh questions, unless it is the turn of some that have failed.
    pub(super) fn front(&self, most: usize) -> Vec<Q> {
        let state = self.state.lock();
        let detail = |key| Some(state.entries.get(key)?.question.as_ref()?.detail.clone());
        state.lanes.fresh_front(most, Instant::now()).into_iter().filter_map(detail).collect()
    }

    pub(super) fn detail(&self, key: &K) -> Option<Q> {
        Some(self.state.lock().entries.get(key)?.question.as_ref()?.detail.clone())
    }

    /// How long the question about `key` had been open `at` that time.
    pub(super) fn waited(&self, key: &K, at: Instant) -> Duration {
        let since = self.state.lock().entries.get(key).and_then(|entry| Some(entry.question.as_ref()?.since));
        since.map_or(Duration::ZERO, |since| at.saturating_duration_since(since))
    }

    /// Takes the next questions for a call. Each must be passed to `answer`, `reject` or `fail`, or be dismissed.
    pub(super) fn take(&self, most: usize) -> Vec<K> {
        let now = Instant::now();
        let lanes = &mut self.state.lock().lanes;
        lanes.take(self.batch_size(lanes, most, now), now)
    }

    /// Closes the question about `key`, if one is open, with an answer made from its detail and the previous answer.
    pub(super) fn answer(&self, key: &K, at: Instant, make: impl FnOnce(Q, Option<&V>) -> V) -> bool {
        let state = &mut *self.state.lock();
        state.general_failure = None;
        let Some(entry) = state.entries.get_mut(key) else { return false };
        let Some(question) = entry.question.take() else { return false };
        state.lanes.succeed(key);
        entry.was_rejected = false;
        let previous = entry.answer.as_ref().map(|answer| &answer.value);
        entry.answer = Some(Answer { at, value: make(question.detail, previous) });
        entry.tell_askers(&self.answered);
        true
    }

    /// Answers the question about a key that failed a whole call. The next question about that key shares no call with
    /// fresh ones.
    pub(super) fn reject(&self, key: &K, at: Instant, make: impl FnOnce(Q) -> V) {
        self.answer(key, at, |detail, _| make(detail));
        if let Some(entry) = self.state.lock().entries.get_mut(key) {
            entry.was_rejected = true;
        }
    }

    /// Puts the questions of a failed call back in the queue, and tells their askers why. The call was sent `at` that
    /// time.
    pub(super) fn fail(&self, keys: &[K], at: Instant, error: &AwsError) {
        self.report(keys, at, error);
        self.state.lock().lanes.fail(keys, error, Instant::now());
    }

    /// Tells the askers of a failure, and leaves the questions in flight.
    pub(super) fn report(&self, keys: &[K], at: Instant, error: &AwsError) {
        let state = &mut *self.state.lock();
        let error = Arc::new(error.clone());
        let previous = state.general_failure.take();
        let since = previous.as_ref().map_or(at, |failure| failure.since);
        let is_general = error.is_about_every_call();
        for key in keys {
            let Some(entry) = state.entries.get_mut(key) else { continue };
            let Some(question) = &mut entry.question else { continue };
            question.failed.get_or_insert(since);
            if !is_general {
                question.error = Some(error.clone());
                entry.tell_askers(&self.answered);
            }
        }
        if is_general {
            if previous.is_none_or(|previous| previous.error.code != error.code) {
                for entry in state.entries.values().filter(|entry| entry.question.is_some()) {
                    entry.tell_askers(&self.answered);
                }
            }
            state.general_failure = Some(LookupFailure { error, since });
        }
    }

    /// Closes, without an answer, the open questions that have become pointless.
    pub(super) fn dismiss(&self, pointless: impl Fn(&Q) -> bool) {
        let state = &mut *self.state.lock();
        state.general_failure = None;
        for (key, entry) in &mut state.entries {
            if entry.question.take_if(|question| pointless(&question.detail)).is_some() {
                state.lanes.cancel(key);
                entry.tell_askers(&self.answered);
            }
        }
    }

    pub(super) fn pause_until(&self, instant: Instant) {
        self.state.lock().paused_until = Some(instant);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::inbox::Inbox;

    fn node(name: &str) -> NodeRef {
        NodeRef { name: name.into(), uid: name.into() }
    }

    fn queue(keys: &[&'static str]) -> LookupQueue<&'static str, (), ()> {
        let queue = LookupQueue::new(Arc::default());
        for key in keys.iter() {
            queue.ask(*key, (), Urgency::Routine, node(key));
        }
        queue
    }

    fn error(code: &str) -> AwsError {
        AwsError::new(Action::DescribeInstances, code, "")
    }

    #[test]
    fn throttling_is_everybodys_failure_until_an_answer_comes() {
        let queue = queue(&["a", "b"]);
        queue.fail(&queue.take(1), Instant::now(), &error("RequestLimitExceeded"));
        assert!(queue.peek(&"b").failure.is_some());
        assert_eq!(queue.take(1), ["a"]);
        queue.answer(&"a", Instant::now(), |(), _| ());
        assert!(queue.peek(&"a").answer.is_some() && queue.peek(&"b").failure.is_none());
    }

    #[test]
    fn an_error_about_one_call_is_its_questions_alone_and_outlasts_answers_to_others() {
        let queue = queue(&["a", "b"]);
        let first = Instant::now();
        queue.fail(&queue.take(1), first, &error("Unavailable"));
        assert!(queue.peek(&"b").failure.is_none());
        queue.answer(&"b", first, |(), _| ());
        queue.fail(&queue.take(1), first + Duration::from_secs(3), &error("Unavailable"));
        assert_eq!(queue.peek(&"a").failure.unwrap().since, first);
    }

    #[test]
    fn joining_a_question_that_is_failing_wakes_only_the_newcomer() {
        let queue = queue(&["zones"]);
        let inbox = Arc::<Inbox<NodeName>>::default();
        queue.fail(&queue.take(1), Instant::now(), &error("UnauthorizedOperation"));
        queue.answered.subscribe(inbox.clone());
        queue.ask("zones", (), Urgency::Lacking, node("newcomer"));
        assert_eq!(inbox.take().now_or_never(), Some(["newcomer".into()].into()));
    }

    #[test]
    fn a_rejected_key_is_next_asked_about_alone() {
        let queue = queue(&["a"]);
        queue.reject(&"a", Instant::now(), |()| ());
        for key in ["a", "b"].iter() {
            queue.ask(key, (), Urgency::Blocking, node(key));
        }
        assert_eq!([queue.take(9), queue.take(9)], [["b"], ["a"]]);
    }

    #[test]
    fn routine_questions_fill_an_urgent_call_unless_they_are_kept_apart() {
        let apart = RoutineChecks::KeepApart { gap: Duration::ZERO, batch: 2 };
        for (rule, calls) in [(RoutineChecks::UNLIMITED, ["uabc", "", ""]), (apart, ["u", "ab", "c"])] {
            let queue = queue(&["a", "b", "c"]).with_routine_checks(rule);
            queue.ask("u", (), Urgency::Lacking, node("u"));
            assert_eq!([(); 3].map(|()| queue.take(9).concat()), calls);
        }
    }

    #[test]
    fn nothing_is_kept_for_nodes_that_are_gone() {
        let queue = queue(&["a", "b", "c"]);
        queue.answer(&"a", Instant::now(), |(), _| ());
        queue.sweep(&|node| &*node.name == "c");
        assert_eq!(queue.state.lock().entries.len(), 1);
        assert_eq!(queue.take(9), ["c"]);
    }
}
