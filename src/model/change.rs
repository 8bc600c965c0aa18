//! A change to Kubernetes or AWS in words, for the log and for a dry run.

use std::fmt;

use super::ids::{InstanceId, NodeName};

/// One change in words. The verb and the noun read as "deleted route", or "would delete route". The other fields say
/// which route.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Change {
    pub verb: Verb,
    pub noun: &'static str,
    pub subject: Subject,
    /// The value that the change replaces or removes.
    pub old: Option<String>,
    pub value: Option<String>,
    pub reason: Option<String>,
    /// Whether the change deletes, revokes or taints something. A preview puts such changes first.
    pub is_disruptive: bool,
}

/// A change that a preview has found, with the object that it is shown under.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PreviewedChange {
    /// The Node or the Service that the change is for, or else what is changed.
    pub owner: Subject,
    pub change: Change,
}

impl PreviewedChange {
    pub fn new(owner: Subject, change: Change) -> Self {
        // A Node is one owner, whether or not its instance is known.
        let owner = if let Subject::Node(name, _) = owner { Subject::Node(name, None) } else { owner };
        Self { owner, change }
    }
}

/// What is changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Node(NodeName, Option<InstanceId>),
    /// A Service, as `namespace/name`.
    Service(String),
    /// A pod, as `namespace/name`.
    Pod(String),
    /// The IDs or the name of something in AWS.
    Resource(String),
}

/// What a change does to its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Add,
    Create,
    Delete,
    Disable,
    Record,
    Remove,
    Set,
    Update,
}

/// How loudly a change is logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Importance {
    /// The change is part of any large scale-up, and is logged only at a higher verbosity.
    Detail,
    #[default]
    Normal,
    Warning,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name, _) => write!(f, "Node {name}"),
            Self::Service(name) => write!(f, "Service {name}"),
            Self::Pod(name) => write!(f, "Pod {name}"),
            Self::Resource(name) => f.write_str(name),
        }
    }
}

impl Verb {
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Add => "added",
            Self::Create => "created",
            Self::Delete => "deleted",
            Self::Disable => "disabled",
            Self::Record => "recorded",
            Self::Remove => "removed",
            Self::Set => "set",
            Self::Update => "updated",
        }
    }
}

impl Change {
    pub fn new(verb: Verb, noun: &'static str, subject: Subject) -> Self {
        let is_disruptive = verb == Verb::Delete;
        Self { verb, noun, subject, old: None, value: None, reason: None, is_disruptive }
    }

    pub fn disruptive(self, is_disruptive: bool) -> Self {
        Self { is_disruptive, ..self }
    }

    pub fn old(self, old: impl ToString) -> Self {
        Self { old: non_empty(old), ..self }
    }

    pub fn value(self, value: impl ToString) -> Self {
        Self { value: non_empty(value), ..self }
    }

    pub fn reason(self, reason: impl ToString) -> Self {
        Self { reason: non_empty(reason), ..self }
    }
}

fn non_empty(text: impl ToString) -> Option<String> {
    Some(text.to_string()).filter(|text| !text.is_empty())
}
