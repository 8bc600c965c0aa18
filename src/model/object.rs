//! The Kubernetes object that an event is about.

use std::sync::Arc;

use super::{change::Subject, ids::Uid, node::NodeRef};

/// An object of the core API group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    pub namespace: Option<Arc<str>>,
    pub name: Arc<str>,
    pub uid: Uid,
}

/// The kinds of object that we record events about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Kind {
    Node,
    Pod,
    Service,
}

impl ObjectRef {
    pub fn subject(&self) -> Subject {
        let with_namespace = || format!("{}/{}", self.namespace.as_deref().unwrap_or_default(), self.name);
        match self.kind {
            Kind::Node => Subject::Node((*self.name).into(), None),
            Kind::Pod => Subject::Pod(with_namespace()),
            Kind::Service => Subject::Service(with_namespace()),
        }
    }
}

impl From<NodeRef> for ObjectRef {
    fn from(node: NodeRef) -> Self {
        Self { kind: Kind::Node, namespace: None, name: (*node.name).into(), uid: node.uid }
    }
}
