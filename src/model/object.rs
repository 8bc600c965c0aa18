//! The Kubernetes object that an event is about.

use std::sync::Arc;

use super::{change::Subject, ids::Uid, node::NodeRef};

/// An object of the core API group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    pub namespace: Option<Arc<str>>,
    pub name: Arc<str>,
    pub uid: Uid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Kind {
    Node,
    Service,
}

impl ObjectRef {
    pub fn subject(&self) -> Subject {
        match self.kind {
            Kind::Node => Subject::Node((*self.name).into(), None),
            Kind::Service => {
                Subject::Service(format!("{}/{}", self.namespace.as_deref().unwrap_or_default(), self.name))
            }
        }
    }
}

impl From<NodeRef> for ObjectRef {
    fn from(node: NodeRef) -> Self {
        Self { kind: Kind::Node, namespace: None, name: (*node.name).into(), uid: node.uid }
    }
}
