//! Open questions and their latest answers. Nodes ask one at a time and never wait; calls take many at once.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::client::{Ec2, Token};
use crate::{
    inbox::Signal,
    model::{
        ec2_error::{Action, Ec2Error},
        lookup::{Answer, Failure, Lookup, Urgency},
        node::NodeRef,
    },
};

/// Calls in flight for one ledger.
const MAX_CALLS: usize = 4;
/// While a call is out, questions collect for the next one, but for no longer than this: that call may never return.
const MAX_COLLECTING: Duration = Duration::from_secs(1);

/// Questions about a `K`, each with a detail `Q`, whose answer is a `V`.
pub struct Ledger<K, Q, V> {
    book: Mutex<Book<K, Q, V>>,
    asked: Notify,
    answered: Arc<Signal>,
}

struct Book<K, Q, V> {
    entries: HashMap<K, Box<Entry<Q, V>>>,
    /// The open questions that are not in flight.
    queue: BTreeMap<Place, K>,
    tickets: u64,
    /// How calls have been failing since the last answer.
    failure: Option<Failure>,
    paused_until: Option<Instant>,
}

/// By urgency, then first come, first served.
type Place = (Urgency, u64);

struct Entry<Q, V> {
    answer: Option<Answer<V>>,
    question: Option<Question<Q>>,
    /// Told of every answer. The entry is dropped when they are all gone.
    askers: HashSet<NodeRef>,
}

struct Question<Q> {
    detail: Q,
    place: Place,
    since: Instant,
    /// When a call first failed for this very question, whatever other calls have done since.
    failed: Option<Instant>,
}

impl<Q, V> Entry<Q, V> {
    fn tell_askers(&self, signal: &Signal) {
        self.askers.iter().for_each(|asker| signal.send(&asker.name));
    }
}

impl<K: Clone + Eq + Hash, Q: Clone, V: Clone> Ledger<K, Q, V> {
    pub fn new(answered: Arc<Signal>) -> Self {
        let book =
            Book { entries: HashMap::new(), queue: BTreeMap::new(), tickets: 0, failure: None, paused_until: None };
        Self { book: Mutex::new(book), asked: Notify::new(), answered }
    }

    pub fn peek(&self, key: &K) -> Lookup<V> {
        let book = self.book.lock();
        let Some(entry) = book.entries.get(key) else { return Lookup::default() };
        let failure = (book.failure.as_ref().zip(entry.question.as_ref())).map(|(failure, question)| Failure {
            error: failure.error.clone(),
            since: question.failed.unwrap_or(failure.since).max(question.since),
        });
        Lookup { answer: entry.answer.clone(), failure }
    }

    /// Opens a question, or brings an open one up to date and forward in the queue.
    pub fn ask(&self, key: K, detail: Q, urgency: Urgency, asker: NodeRef) {
        let book = &mut *self.book.lock();
        let new_entry = || Box::new(Entry { answer: None, question: None, askers: HashSet::new() });
        let entry = book.entries.entry(key.clone()).or_insert_with(new_entry);
        // Whoever joins while calls are failing has not heard of that yet.
        let is_news = entry.askers.insert(asker) | entry.question.is_none();
        if is_news && book.failure.is_some() {
            entry.tell_askers(&self.answered);
        }
        let question = match &entry.question {
            None => {
                book.tickets += 1;
                Question { detail, place: (urgency, book.tickets), since: Instant::now(), failed: None }
            }
            Some(open) if book.queue.remove(&open.place).is_some() => {
                Question { detail, place: (urgency.min(open.place.0), open.place.1), ..*open }
            }
            Some(_in_flight) => return,
        };
        book.queue.insert(question.place, key);
        entry.question = Some(question);
        self.asked.notify_one();
    }

    /// Drops what only Nodes that are gone have asked about.
    pub fn sweep(&self, exists: &impl Fn(&NodeRef) -> bool) {
        let Book { entries, queue, .. } = &mut *self.book.lock();
        entries.retain(|_, entry| {
            entry.askers.retain(exists);
            !entry.askers.is_empty()
        });
        queue.retain(|_, key| entries.contains_key(key));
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
            let collect_until = if calls.is_empty() { last_call } else { last_call + MAX_COLLECTING };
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
            let (queued, paused_until) = {
                let book = self.book.lock();
                (book.queue.len(), book.paused_until)
            };
            match paused_until.max((queued < full).then_some(collect_until)).filter(|&at| Instant::now() < at) {
                _ if queued == 0 => self.asked.notified().await,
                Some(at) => drop(tokio::time::timeout_at(at.into(), self.asked.notified()).await),
                None => return,
            }
        }
    }

    /// The most urgent of the questions that wait for a call.
    pub(super) fn front(&self) -> Option<(Urgency, Vec<Q>)> {
        let book = self.book.lock();
        let (urgency, _) = *book.queue.first_key_value()?.0;
        let keys = book.queue.range(..=(urgency, u64::MAX)).map(|(_, key)| key);
        Some((urgency, keys.filter_map(|key| Some(book.entries.get(key)?.question.as_ref()?.detail.clone())).collect()))
    }

    pub(super) fn detail(&self, key: &K) -> Option<Q> {
        Some(self.book.lock().entries.get(key)?.question.as_ref()?.detail.clone())
    }

    /// Takes the next questions for a call. Each must be passed to `answer` or `fail`, or be dismissed.
    pub(super) fn take(&self, most: usize) -> Vec<K> {
        let queue = &mut self.book.lock().queue;
        let is_suspect = |place: &Place| place.0 == Urgency::Suspect;
        let suspects = queue.keys().next().is_some_and(is_suspect);
        let next =
            || queue.first_entry().filter(|first| is_suspect(first.key()) == suspects).map(|first| first.remove());
        std::iter::from_fn(next).take(most).collect()
    }

    /// Closes the question about `key`, if one is open, with an answer made from its detail and the previous answer.
    pub(super) fn answer(&self, key: &K, at: Instant, make: impl FnOnce(Q, Option<&V>) -> V) -> bool {
        let book = &mut *self.book.lock();
        book.failure = None;
        let Some(entry) = book.entries.get_mut(key) else { return false };
        let Some(question) = entry.question.take() else { return false };
        book.queue.remove(&question.place);
        entry.answer =
            Some(Answer { at, value: make(question.detail, entry.answer.as_ref().map(|answer| &answer.value)) });
        entry.tell_askers(&self.answered);
        true
    }

    /// Puts the questions of a call that was sent `at` back in their places.
    pub(super) fn fail(&self, keys: &[K], at: Instant, error: Ec2Error) {
        let book = &mut *self.book.lock();
        let since = book.failure.as_ref().map_or(at, |failure| failure.since);
        for key in keys {
            if let Some(question) = book.entries.get_mut(key).and_then(|entry| entry.question.as_mut()) {
                question.failed.get_or_insert(since);
                book.queue.insert(question.place, key.clone());
            }
        }
        if book.failure.as_ref().is_none_or(|previous| previous.error.code != error.code) {
            let open = book.entries.values().filter(|entry| entry.question.is_some());
            open.for_each(|entry| entry.tell_askers(&self.answered));
        }
        book.failure = Some(Failure { error: Arc::new(error), since });
    }

    /// Closes, without an answer, the open questions that have become pointless.
    pub(super) fn dismiss(&self, pointless: impl Fn(&Q) -> bool) {
        let book = &mut *self.book.lock();
        book.failure = None;
        for entry in book.entries.values_mut() {
            if let Some(question) = entry.question.take_if(|question| pointless(&question.detail)) {
                book.queue.remove(&question.place);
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
    use super::*;

    fn ledger(asks: &[(&'static str, Urgency)]) -> Ledger<&'static str, (), ()> {
        let ledger = Ledger::new(Arc::default());
        for &(key, urgency) in asks {
            ledger.ask(key, (), urgency, NodeRef { name: key.into(), uid: key.into() });
        }
        ledger
    }

    #[test]
    fn blocked_nodes_go_first_and_suspects_go_alone() {
        use Urgency::*;
        let ledger = ledger(&[("a", Suspect), ("b", Routine), ("c", Routine), ("d", Blocking), ("c", Blocking)]);
        assert_eq!([ledger.take(9), ledger.take(9)], [vec!["c", "d", "b"], vec!["a"]]);
    }

    #[test]
    fn a_failed_call_keeps_its_place_and_an_answer_ends_the_failure() {
        let ledger = ledger(&[("a", Urgency::Routine), ("b", Urgency::Routine)]);
        ledger.fail(&ledger.take(1), Instant::now(), Ec2Error::new(Action::DescribeInstances, "InternalError", ""));
        assert!(ledger.peek(&"b").failure.is_some());
        assert_eq!(ledger.take(1), ["a"]);
        ledger.answer(&"a", Instant::now(), |(), _| ());
        assert!(ledger.peek(&"a").answer.is_some() && ledger.peek(&"b").failure.is_none());
    }

    #[test]
    fn answers_to_others_do_not_hide_how_long_a_question_has_been_failing() {
        let ledger = ledger(&[("a", Urgency::Routine), ("b", Urgency::Routine)]);
        let (first, error) = (Instant::now(), Ec2Error::new(Action::DescribeInstances, "Unavailable", ""));
        ledger.fail(&ledger.take(1), first, error.clone());
        ledger.answer(&"b", first, |(), _| ());
        ledger.fail(&ledger.take(1), first + Duration::from_secs(3), error);
        assert_eq!(ledger.peek(&"a").failure.unwrap().since, first);
    }

    #[test]
    fn nothing_is_kept_for_nodes_that_are_gone() {
        let ledger = ledger(&[("a", Urgency::Routine), ("b", Urgency::Routine), ("c", Urgency::Routine)]);
        ledger.answer(&"a", Instant::now(), |(), _| ());
        ledger.sweep(&|node| &*node.name == "c");
        assert_eq!(ledger.book.lock().entries.len(), 1);
        assert_eq!(ledger.take(9), ["c"]);
    }
}
