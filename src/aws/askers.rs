//! The Nodes that have asked one question.

use std::collections::BTreeSet;

use crate::model::node::NodeRef;

/// A set of Nodes. Nearly every question has one asker, which this holds with no allocation.
#[derive(Default)]
pub struct Askers {
    first: Option<NodeRef>,
    #[expect(clippy::box_collection, reason = "an empty set is then a third of the size")]
    others: Option<Box<BTreeSet<NodeRef>>>,
}

impl Askers {
    /// Adds the Node, and returns whether it is new in the set.
    pub fn insert(&mut self, asker: &NodeRef) -> bool {
        let is_known =
            self.first.as_ref() == Some(asker) || self.others.as_ref().is_some_and(|others| others.contains(asker));
        match (is_known, &self.first) {
            (true, _) => {}
            (false, None) => self.first = Some(asker.clone()),
            (false, Some(_)) => _ = self.others.get_or_insert_default().insert(asker.clone()),
        }
        !is_known
    }

    pub fn iter(&self) -> impl Iterator<Item = &NodeRef> {
        self.first.iter().chain(self.others.iter().flat_map(|others| others.iter()))
    }

    /// Keeps the Nodes that still exist, and returns whether there are any.
    pub fn retain(&mut self, exists: impl Fn(&NodeRef) -> bool) -> bool {
        self.first.take_if(|first| !exists(first));
        if let Some(others) = &mut self.others {
            others.retain(exists);
        }
        self.iter().next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_is_held_once_whoever_has_left_before() {
        let [a, b, c] = ["a", "b", "c"].map(|name| NodeRef { name: name.into(), uid: name.into() });
        let mut askers = Askers::default();
        assert_eq!([&a, &b, &a, &b].map(|asker| askers.insert(asker)), [true, true, false, false]);
        assert!(askers.retain(|asker| *asker != a));
        assert_eq!([&b, &c].map(|asker| askers.insert(asker)), [false, true]);
        assert_eq!(BTreeSet::from_iter(askers.iter()), [&b, &c].into());
        assert!(!askers.retain(|_| false));
    }
}
