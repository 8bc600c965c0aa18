//! A change to Kubernetes or AWS in words, for the log and for a dry run.

use std::fmt;

use super::ids::{InstanceId, NodeName};

/// Reads as "deleted route", or "would delete route". The other fields say which.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Change {
    pub verb: Verb,
    pub noun: &'static str,
    pub subject: Subject,
    /// What it replaces or removes.
    pub old: Option<String>,
    pub value: Option<String>,
    pub reason: Option<String>,
}

/// What is changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Node(NodeName, Option<InstanceId>),
    /// The IDs or the name of something in AWS.
    Resource(String),
}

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
    /// Part of any large scale-up, and logged only at a higher verbosity.
    Detail,
    #[default]
    Normal,
    Warning,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name, _) => write!(f, "Node {name}"),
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
        Self { verb, noun, subject, old: None, value: None, reason: None }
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
