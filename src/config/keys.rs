//! The keys of one section of the cloud config, and the kinds of value that several sections have.

use std::collections::BTreeMap;

use super::gcfg::{Entry, LineError};
use crate::model::ids::{Region, Zone};

/// A value, and where it came from in words that an operator can follow.
#[derive(Clone, Debug)]
pub struct Sourced<T> {
    pub value: T,
    pub source: String,
}

/// An IAM role to assume.
#[derive(Clone, Debug)]
pub struct Role {
    pub arn: String,
    pub account: String,
    pub source_arn: Option<String>,
}

impl<T> Sourced<T> {
    pub fn new(value: T, source: impl Into<String>) -> Self {
        Self { value, source: source.into() }
    }

    pub fn as_text(&self) -> Sourced<String>
    where
        T: ToString,
    {
        Sourced::new(self.value.to_string(), &self.source)
    }
}

/// The last entry for each known key of one section.
#[derive(Default)]
pub(super) struct Keys<'a>(pub BTreeMap<&'static str, &'a Entry>);

impl Keys<'_> {
    /// Reads the value of a key. An empty value counts as none.
    pub fn get<T, E: ToString>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<Sourced<T>>, LineError> {
        let Some(entry) = self.0.get(key) else { return Ok(None) };
        let text = entry.value.as_deref().ok_or_else(|| invalid(entry, "add = and a value"))?.trim();
        let value =
            (!text.is_empty()).then(|| parse(text)).transpose().map_err(|why| invalid(entry, &why.to_string()))?;
        Ok(value.map(|value| Sourced::new(value, format!("{key} on line {} of the cloud config", entry.line))))
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.0.get(key).copied()
    }

    /// Reads a boolean. A key with no value is on.
    pub fn is_on(&self, key: &str) -> Result<bool, LineError> {
        if self.0.get(key).is_some_and(|entry| entry.value.is_none()) {
            return Ok(true);
        }
        let parse = |text: &str| match &*text.to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("use true or false"),
        };
        Ok(self.get(key, parse)?.is_some_and(|found| found.value))
    }

    /// The line on which the section begins.
    pub fn line(&self) -> usize {
        self.0.values().map(|entry| entry.section.line).min().unwrap_or(1)
    }
}

pub(super) fn invalid(entry: &Entry, remedy: &str) -> LineError {
    let value: String = entry.value.iter().flat_map(|value| value.chars()).take(80).collect();
    LineError { line: entry.line, message: format!("{} = {value:?}: {remedy}", entry.key) }
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

pub fn region(text: &str) -> Result<Region, &'static str> {
    let name = text.to_ascii_lowercase();
    let is_a_zone = Zone::from(name.as_str()).region().is_some_and(|region| *region != name);
    if is_plain(text) && !is_a_zone { Ok(name.as_str().into()) } else { Err("use a region name such as us-west-2") }
}

pub(super) fn resource_id<T: for<'a> From<&'a str>>(text: &str) -> Result<T, &'static str> {
    if is_plain(text) { Ok(T::from(&text.to_ascii_lowercase())) } else { Err("use the bare ID, as AWS shows it") }
}

pub(super) fn account(arn: &str) -> Result<&str, &'static str> {
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, _, _, account, _] if arn.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(account),
        _ => Err("use an ARN such as arn:aws:iam::111122223333:role/NAME"),
    }
}
