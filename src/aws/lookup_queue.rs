//! Open questions and their latest answers. Nodes ask one at a time and never wait; calls take many at once.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::call::{Ec2, Token};
use crate::{
    model::{
        aws_error::{Action, AwsError},
        lookup::{Answer, Failure, Lookup, Urgency},
        node::NodeRef,
    },
    plan::lookup::lanes::{Lane, Lanes},
    runtime::inbox::Subscribers,
    timing,
};

/// Calls in flight for one ledger.
const MAX_CALLS: usize = 4;

/// Questions about a `K`, each with a detail `Q`, whose answer is a `V`.
pub struct LookupQueue<K, Q, V> {
    book: Mutex<State<K, Q, V>>,
    asked: Notify,
    answered: Arc<Subscribers>,
}

struct State<K, Q, V> {
    entries: HashMap<K, Box<Entry<Q, V>>>,
    /// Holds the key of every open question.
    lanes: Lanes<K>,
    /// What fails every call at present, whatever it asks.
    general_failure: Option<Failure>,
    paused_until: Option<Instant>,
}

struct Entry<Q, V> {
    answer: Option<Answer<V>>,
    /// Whether that answer was an error about this very key.
    was_rejected: bool,
    question: Option<Question<Q>>,
    /// Told of every answer. The entry is dropped when they are all gone.
    askers: HashSet<NodeRef>,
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
    fn tell_askers(&self, signal: &Subscribers) {
        self.askers.iter().for_each(|asker| signal.send(&asker.name));
    }
}

impl<Q> Question<Q> {
    fn failure(&self, general: Option<&Failure>) -> Option<Failure> {
        let error = general.map(|general| &general.error).or(self.error.as_ref())?;
        let since = self.failed.or(general.map(|general| general.since))?;
        Some(Failure { error: error.clone(), since: since.max(self.since) })
    }
}

impl<K: Clone + Eq + Hash, Q: Clone, V: Clone> LookupQueue<K, Q, V> {
    pub fn new(answered: Arc<Subscribers>) -> Self {
        let book =
            State { entries: HashMap::new(), lanes: Lanes::default(), general_failure: None, paused_until: None };
        Self { book: Mutex::new(book), asked: Notify::new(), answered }
    }

    pub fn peek(&self, key: &K) -> Lookup<V> {
        let book = self.book.lock();
        let Some(entry) = book.entries.get(key) else { return Lookup::default() };
        let failure = entry.question.as_ref().and_then(|question| question.failure(book.general_failure.as_ref()));
        Lookup { answer: entry.answer.clone(), failure }
    }

    /// Opens a question, or brings an open one up to date and forward in the queue.
    pub fn ask(&self, key: K, detail: Q, urgency: Urgency, asker: NodeRef) {
        let book = &mut *self.book.lock();
        let new_entry =
            || Box::new(Entry { answer: None, was_rejected: false, question: None, askers: HashSet::new() });
        let entry = book.entries.entry(key.clone()).or_insert_with(new_entry);
        let is_new_question = entry.question.is_none();
        let is_new_asker = entry.askers.insert(asker.clone());
        let question = match &mut entry.question {
            Some(open) if book.lanes.is_in_flight(&key) => open,
            Some(open) => {
                open.detail = detail;
                open
            }
            none => none.insert(Question { detail, since: Instant::now(), failed: None, error: None }),
        };
        // Whoever joins while calls are failing has not heard of that yet. The other askers have.
        if (is_new_question || is_new_asker) && question.failure(book.general_failure.as_ref()).is_some() {
            self.answered.send(&asker.name);
        }
        book.lanes.add(key, urgency, if entry.was_rejected { Lane::Suspect } else { Lane::Fresh });
        self.asked.notify_one();
    }

    /// Drops what only Nodes that are gone have asked about.
    pub fn sweep(&self, exists: &impl Fn(&NodeRef) -> bool) {
        self.retain(|entry| {
            entry.askers.retain(exists);
            !entry.askers.is_empty()
        });
    }

    /// For a ledger whose answers nobody reads: drops those, and gives up the questions older than `limit`.
    /// Returns how many it gave up.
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
        let State { entries, lanes, .. } = &mut *self.book.lock();
        for (key, _) in entries.extract_if(|_, entry| !keep(entry)) {
            lanes.cancel(&key);
        }
    }

    /// Calls `fetch` whenever a call is worth making and there is a token for it. The batch is to be taken only then,
    /// so that it holds whatever was asked during the wait.
    pub(super) async fn serve<F: Future<Output = ()>>(
        &self,
        ec2: &Ec2,
        action: Action,
        full: usize,
        fetch: impl Fn(Token) -> F,
    ) {
        let mut calls = FuturesUnordered::new();
        let mut last_call = Instant::now();
        loop {
            let collect_until = if calls.is_empty() { last_call } else { last_call + timing::MAX_COLLECTING };
            let token = async {
                self.worth_a_call(full, collect_until).await;
                ec2.token(action).await
            };
            tokio::select! {
                // A call that was just pushed takes its batch before the queue is looked at again.
                biased;
                Some(()) = calls.next() => {}
                token = token, if calls.len() < MAX_CALLS => {
                    calls.push(fetch(token));
                    last_call = Instant::now();
                }
            }
        }
    }

    async fn worth_a_call(&self, full: usize, collect_until: Instant) {
        loop {
            let now = Instant::now();
            let (ready, next_opening, paused_until) = {
                let book = self.book.lock();
                (book.lanes.ready(now), book.lanes.next_opening(now), book.paused_until)
            };
            let not_before = paused_until.max((ready < full).then_some(collect_until)).filter(|&at| now < at);
            let look_again = match (ready, not_before) {
                (0, _) => next_opening,
                (_, Some(at)) => Some(at),
                (_, None) => return,
            };
            match look_again {
                Some(at) => drop(tokio::time::timeout_at(at.into(), self.asked.notified()).await),
                None => self.asked.notified().await,
            }
        }
    }

    /// The details of the most urgent fresh questions, unless it is the turn of some that have failed.
    pub(super) fn front(&self) -> Vec<Q> {
        let book = self.book.lock();
        let detail = |key| Some(book.entries.get(key)?.question.as_ref()?.detail.clone());
        book.lanes.fresh_front(Instant::now()).into_iter().filter_map(detail).collect()
    }

    pub(super) fn detail(&self, key: &K) -> Option<Q> {
        Some(self.book.lock().entries.get(key)?.question.as_ref()?.detail.clone())
    }

    /// How long the question about `key` had been open `at` that time.
    pub(super) fn waited(&self, key: &K, at: Instant) -> Duration {
        let since = self.book.lock().entries.get(key).and_then(|entry| Some(entry.question.as_ref()?.since));
        since.map_or(Duration::ZERO, |since| at.saturating_duration_since(since))
    }

    /// Takes the next questions for a call. Each must be passed to `answer`, `reject` or `fail`, or be dismissed.
    pub(super) fn take(&self, most: usize) -> Vec<K> {
        self.book.lock().lanes.take(most, Instant::now())
    }

    /// Closes the question about `key`, if one is open, with an answer made from its detail and the previous answer.
    pub(super) fn answer(&self, key: &K, at: Instant, make: impl FnOnce(Q, Option<&V>) -> V) -> bool {
        let book = &mut *self.book.lock();
        book.general_failure = None;
        let Some(entry) = book.entries.get_mut(key) else { return false };
        let Some(question) = entry.question.take() else { return false };
        book.lanes.succeed(key);
        entry.was_rejected = false;
        entry.answer =
            Some(Answer { at, value: make(question.detail, entry.answer.as_ref().map(|answer| &answer.value)) });
        entry.tell_askers(&self.answered);
        true
    }

    /// Like `answer`, for a key that failed a whole call. The next question about it shares no call with fresh ones.
    pub(super) fn reject(&self, key: &K, at: Instant, make: impl FnOnce(Q) -> V) {
        self.answer(key, at, |detail, _| make(detail));
        if let Some(entry) = self.book.lock().entries.get_mut(key) {
            entry.was_rejected = true;
        }
    }

    /// Queues the questions of a call that was sent `at` again, and says why.
    pub(super) fn fail(&self, keys: &[K], at: Instant, error: &AwsError) {
        self.report(keys, at, error);
        self.book.lock().lanes.fail(keys, error, Instant::now());
    }

    /// Tells the askers of a failure, and leaves the questions in flight.
    pub(super) fn report(&self, keys: &[K], at: Instant, error: &AwsError) {
        let book = &mut *self.book.lock();
        let (error, previous) = (Arc::new(error.clone()), book.general_failure.take());
        let since = previous.as_ref().map_or(at, |failure| failure.since);
        let is_general = error.is_about_every_call();
        for key in keys {
            let Some(entry) = book.entries.get_mut(key) else { continue };
            let Some(question) = &mut entry.question else { continue };
            question.failed.get_or_insert(since);
            if !is_general {
                question.error = Some(error.clone());
                entry.tell_askers(&self.answered);
            }
        }
        if is_general {
            if previous.is_none_or(|previous| previous.error.code != error.code) {
                let open = book.entries.values().filter(|entry| entry.question.is_some());
                open.for_each(|entry| entry.tell_askers(&self.answered));
            }
            book.general_failure = Some(Failure { error, since });
        }
    }

    /// Closes, without an answer, the open questions that have become pointless.
    pub(super) fn dismiss(&self, pointless: impl Fn(&Q) -> bool) {
        let book = &mut *self.book.lock();
        book.general_failure = None;
        for (key, entry) in &mut book.entries {
            if entry.question.take_if(|question| pointless(&question.detail)).is_some() {
                book.lanes.cancel(key);
                entry.tell_askers(&self.answered);
            }
        }
    }

    pub(super) fn pause_until(&self, instant: Instant) {
        self.book.lock().paused_until = Some(instant);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::runtime::inbox::Inbox;

    fn node(name: &str) -> NodeRef {
        NodeRef { name: name.into(), uid: name.into() }
    }

    fn ledger(keys: &[&'static str]) -> LookupQueue<&'static str, (), ()> {
        let ledger = LookupQueue::new(Arc::default());
        keys.iter().for_each(|key| ledger.ask(*key, (), Urgency::Routine, node(key)));
        ledger
    }

    fn error(code: &str) -> AwsError {
        AwsError::new(Action::DescribeInstances, code, "")
    }

    #[test]
    fn throttling_is_everybodys_failure_until_an_answer_comes() {
        let ledger = ledger(&["a", "b"]);
        ledger.fail(&ledger.take(1), Instant::now(), &error("RequestLimitExceeded"));
        assert!(ledger.peek(&"b").failure.is_some());
        assert_eq!(ledger.take(1), ["a"]);
        ledger.answer(&"a", Instant::now(), |(), _| ());
        assert!(ledger.peek(&"a").answer.is_some() && ledger.peek(&"b").failure.is_none());
    }

    #[test]
    fn an_error_about_one_call_is_its_questions_alone_and_outlasts_answers_to_others() {
        let (ledger, first) = (ledger(&["a", "b"]), Instant::now());
        ledger.fail(&ledger.take(1), first, &error("Unavailable"));
        assert!(ledger.peek(&"b").failure.is_none());
        ledger.answer(&"b", first, |(), _| ());
        ledger.fail(&ledger.take(1), first + Duration::from_secs(3), &error("Unavailable"));
        assert_eq!(ledger.peek(&"a").failure.unwrap().since, first);
    }

    #[test]
    fn joining_a_question_that_is_failing_wakes_only_the_newcomer() {
        let (ledger, inbox) = (ledger(&["zones"]), Arc::<Inbox>::default());
        ledger.fail(&ledger.take(1), Instant::now(), &error("UnauthorizedOperation"));
        ledger.answered.subscribe(inbox.clone());
        ledger.ask("zones", (), Urgency::Lacking, node("newcomer"));
        assert_eq!(inbox.take().now_or_never(), Some(["newcomer".into()].into()));
    }

    #[test]
    fn a_rejected_key_is_next_asked_about_alone() {
        let ledger = ledger(&["a"]);
        ledger.reject(&"a", Instant::now(), |()| ());
        ["a", "b"].iter().for_each(|key| ledger.ask(key, (), Urgency::Blocking, node(key)));
        assert_eq!([ledger.take(9), ledger.take(9)], [["b"], ["a"]]);
    }

    #[test]
    fn nothing_is_kept_for_nodes_that_are_gone() {
        let ledger = ledger(&["a", "b", "c"]);
        ledger.answer(&"a", Instant::now(), |(), _| ());
        ledger.sweep(&|node| &*node.name == "c");
        assert_eq!(ledger.book.lock().entries.len(), 1);
        assert_eq!(ledger.take(9), ["c"]);
    }
}
