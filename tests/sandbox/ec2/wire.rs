//! The Query API's formats: numbered form fields in, XML out.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Tags,
    elb::{CLASSIC_VERSION, NETWORK_VERSION},
};

pub struct Query(pub BTreeMap<String, String>);

/// An error's code and message.
pub type Refusal = (&'static str, String);

pub fn refuse<T>(code: &'static str, message: impl Into<String>) -> Result<T, Refusal> {
    Err((code, message.into()))
}

impl Query {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn require(&self, key: &str) -> Result<&str, Refusal> {
        self.get(key).map_or_else(|| refuse("MissingParameter", key), Ok)
    }

    /// The values of `Prefix.1Suffix`, `Prefix.2Suffix` and so on.
    pub fn list(&self, prefix: &str, suffix: &str) -> Vec<String> {
        (1..).map_while(|number| self.0.get(&format!("{prefix}.{number}{suffix}")).cloned()).collect()
    }

    pub fn number(&self, key: &str) -> Result<i32, Refusal> {
        self.require(key)?.parse().or_else(|_| refuse("ValidationError", key))
    }

    /// The number under the key, or the `default` if the request has none.
    pub fn number_or(&self, key: &str, default: i32) -> Result<i32, Refusal> {
        self.get(key).map_or(Ok(default), |_| self.number(key))
    }

    /// A list of the load balancer APIs.
    pub fn members(&self, name: &str) -> Vec<String> {
        self.list(&format!("{name}.member"), "")
    }

    /// The fields that begin with `Prefix.`, without that.
    pub fn within(&self, prefix: &str) -> Self {
        let prefix = format!("{prefix}.");
        Self(
            self.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), value.clone()))).collect(),
        )
    }

    /// The fields within `Prefix.1.`, `Prefix.2.` and so on.
    pub fn structs(&self, prefix: &str) -> Vec<Self> {
        (1..)
            .map(|number| self.within(&format!("{prefix}.{number}")))
            .take_while(|fields| !fields.0.is_empty())
            .collect()
    }

    /// Tags or attributes.
    pub fn pairs(&self, prefix: &str) -> Tags {
        self.list(prefix, ".Key").into_iter().zip(self.list(prefix, ".Value")).collect()
    }

    pub fn is_for_elb(&self) -> bool {
        matches!(self.get("Version"), Some(CLASSIC_VERSION | NETWORK_VERSION))
    }

    pub fn filters(&self) -> Vec<(String, Vec<String>)> {
        (1..)
            .zip(self.list("Filter", ".Name"))
            .map(|(number, name)| (name, self.list(&format!("Filter.{number}.Value"), "")))
            .collect()
    }

    /// The instances that the call names, in whichever way.
    pub fn ids(&self) -> Vec<String> {
        let filtered =
            self.filters().into_iter().filter(|(name, _)| name == "instance-id").flat_map(|(_, values)| values);
        let targets = [self.list("Instances.member", ".InstanceId"), self.list("Targets.member", ".Id")].concat();
        [self.list("InstanceId", ""), self.list("ResourceId", ""), filtered.collect(), targets].concat()
    }
}

/// The objects with the `wanted` keys, or all if none is wanted. An unknown key fails the call with `code`.
pub fn named<'a, T>(
    all: &'a BTreeMap<String, T>,
    wanted: &[impl AsRef<str>],
    code: &'static str,
) -> Result<BTreeMap<&'a String, &'a T>, Refusal> {
    if wanted.is_empty() {
        return Ok(all.iter().collect());
    }
    wanted.iter().map(|key| all.get_key_value(key.as_ref()).map_or_else(|| refuse(code, key.as_ref()), Ok)).collect()
}

/// `*` stands for any text and `?` for any one character.
pub fn glob(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|skip| glob(rest, &text[skip..])),
        ([wanted, rest @ ..], [first, tail @ ..]) => (wanted == first || *wanted == b'?') && glob(rest, tail),
        _ => pattern.is_empty() && text.is_empty(),
    }
}

/// The key for text that is XML already.
pub const RAW: &str = "#xml";

/// Keys become elements, array entries become elements named `item`, and nulls are left out.
pub fn xml(value: &Value, item: &str) -> String {
    let mut text = String::new();
    write_content(&mut text, value, item);
    text
}

fn write_content(text: &mut String, value: &Value, item: &str) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                match value {
                    Value::Null => {}
                    Value::String(raw) if key == RAW => text.push_str(raw),
                    _ => write_element(text, key, value, item),
                }
            }
        }
        Value::Array(entries) => entries.iter().for_each(|entry| write_element(text, item, entry, item)),
        Value::String(plain) => text.push_str(&quick_xml::escape::escape(plain)),
        other => text.push_str(&other.to_string()),
    }
}

fn write_element(text: &mut String, name: &str, content: &Value, item: &str) {
    text.extend(["<", name, ">"]);
    write_content(text, content, item);
    text.extend(["</", name, ">"]);
}
