//! One copy of each text that many objects have, such as a zone or an instance type.

#![expect(clippy::disallowed_types, reason = "the order of the texts shows nowhere")]

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;

static TEXTS: LazyLock<Mutex<HashSet<Arc<str>>>> = LazyLock::new(Mutex::default);

pub fn share(text: &str) -> Arc<str> {
    share_in(&mut TEXTS.lock(), text)
}

fn share_in(texts: &mut HashSet<Arc<str>>, text: &str) -> Arc<str> {
    if let Some(shared) = texts.get(text) {
        return shared.clone();
    }
    // Before the set grows, it drops what nobody else holds. The spare room keeps that from happening often.
    if texts.len() == texts.capacity() {
        texts.retain(|text| Arc::strong_count(text) > 1);
        texts.reserve(texts.len() / 4);
    }
    let shared = Arc::<str>::from(text);
    texts.insert(shared.clone());
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_shared_while_it_is_held_and_forgotten_afterwards() {
        let mut texts = HashSet::new();
        let held = share_in(&mut texts, "us-west-2a");
        for number in 0..10_000 {
            share_in(&mut texts, &format!("i-{number}"));
        }
        assert!(Arc::ptr_eq(&held, &share_in(&mut texts, "us-west-2a")));
        assert!(texts.len() < 100, "{}", texts.len());
    }
}
