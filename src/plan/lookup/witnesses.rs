//! Telling an instance that is gone from credentials for the wrong account, to which every instance looks gone.
//!
//! A witness is the instance of another of the cluster's Nodes. A miss counts only if EC2 knew a witness at the time.
//!
//! Say that EC2 does not list `i-1`. The next call names `i-1` and five witnesses. If the reply has one of those, the
//! account is right, and the miss counts towards deleting the Node. If the reply is empty, nothing is deleted.

use std::sync::Arc;

use crate::model::{
    ids::{InstanceId, NodeName},
    instance::Instance,
    lookup::{Finding, Lookup},
    node::Node,
};

/// How many witnesses are named in a call. Any one of them is enough.
pub const COUNT: usize = 5;
/// How many Nodes the witnesses are chosen among, so that a call costs no more in a large fleet.
pub const WINDOW: usize = 1000;

/// Whether the next call about this instance needs witnesses. A first miss never leads to anything, so only a question
/// that follows a miss needs them.
pub fn are_needed_for(lookup: &Lookup<Finding>) -> bool {
    lookup.answer.as_ref().is_some_and(|answer| matches!(answer.value, Finding::Missing(_)))
}

/// Where in the fleet one site looks for its witnesses: among the [`WINDOW`] Nodes that follow a name.
///
/// The window stays for as long as it has a Node that the site does not miss. Otherwise it moves on with each call,
/// so that any witness is found in the end.
#[derive(Default)]
pub struct Window {
    pub after: NodeName,
}

impl Window {
    /// Chooses among the `nodes` in the window that may be the site's. Nodes that the site `is_missing` come last,
    /// since a Node in another account is Ready too, and otherwise Ready ones come first. The choice is random, so
    /// that on repeated calls a few dead instances cannot hide the rest.
    pub fn choose(
        &mut self,
        mut nodes: Vec<Arc<Node>>,
        may_be_the_sites: impl Fn(&Node) -> bool,
        is_missing: impl Fn(&Node) -> bool,
        random: &mut fastrand::Rng,
    ) -> Vec<InstanceId> {
        let Some(end) = nodes.last().map(|last| last.name.clone()) else { return Vec::new() };
        nodes.retain(|node| node.is_ours() && node.instance_id().is_some() && may_be_the_sites(node));
        random.shuffle(&mut nodes);
        nodes.sort_by_cached_key(|node| (is_missing(node), !node.ready));
        if nodes.first().is_none_or(|best| is_missing(best)) {
            self.after = end;
        }
        nodes.iter().filter_map(|node| node.instance_id().cloned()).take(COUNT).collect()
    }
}

/// Whether a reply shows the right account. Its call must have named only instances of the cluster's Nodes. Any of
/// them will do, in any state, whether or not it was named as a witness.
pub fn are_in(reply: &[Arc<Instance>]) -> bool {
    !reply.is_empty()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;
    use crate::{model::scope::Ignored, testing};

    fn node(id: &str, ready: bool) -> Node {
        Node { ready, ..testing::node(&json!({ "metadata": { "name": id }, "spec": { "providerID": id } })) }
    }

    #[test]
    fn ready_nodes_come_first_the_others_take_turns_and_ignored_ones_are_left_out() {
        let mut nodes: Vec<_> = (0..20).map(|number| node(&format!("i-{number}"), false)).collect();
        nodes.push(node("i-ready", true));
        nodes.push(node("", true));
        nodes.push(Node { ignored: Some(Ignored::NotSelected), ..node("i-ignored", true) });
        let nodes: Vec<_> = nodes.into_iter().map(Arc::new).collect();

        let mut random = fastrand::Rng::with_seed(1);
        let mut ever_chosen = BTreeSet::new();
        for _ in 0..100 {
            let chosen = Window::default().choose(nodes.clone(), |_| true, |_| false, &mut random);
            assert_eq!((chosen.len(), &*chosen[0]), (COUNT, "i-ready"));
            ever_chosen.extend(chosen);
        }
        assert_eq!(ever_chosen.len(), 21);
    }

    #[test]
    fn ready_nodes_that_the_site_misses_do_not_crowd_out_one_that_it_knows() {
        let nodes = (0..20).map(|number| node(&format!("i-{number}"), true)).chain([node("i-known", false)]);
        let (nodes, mut random) = (nodes.map(Arc::new).collect(), fastrand::Rng::with_seed(1));
        let chosen = Window::default().choose(nodes, |_| true, |node| node.ready, &mut random);
        assert_eq!(&*chosen[0], "i-known");
    }

    #[test]
    fn the_window_moves_on_until_it_has_a_node_of_the_site_that_is_not_missing() {
        let nodes = ["i-1", "i-2"].map(|id| Arc::new(node(id, true)));
        for (is_the_sites, is_missing, after) in [(true, false, ""), (true, true, "i-2"), (false, false, "i-2")] {
            let mut window = Window::default();
            window.choose(nodes.to_vec(), |_| is_the_sites, |_| is_missing, &mut fastrand::Rng::with_seed(1));
            assert_eq!(&*window.after, after);
        }
    }
}
