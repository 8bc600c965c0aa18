//! Switches as Slurm and Volcano want them: with a legal name, and holding Nodes or other switches but never both.

use std::collections::BTreeMap;

use crate::{fleet::tree::Switch, model::ids::NodeName};

/// The length to which a name is cut. Slurm takes 64 characters for a switch, and this leaves room for a number after a
/// name that is taken.
const LONGEST_NAME: usize = 56;

/// Hands out names that are unique and legal for both Kubernetes and Slurm.
#[derive(Default)]
pub struct Names {
    /// Each name that is taken, with the last number that was put after it.
    taken: BTreeMap<String, usize>,
}

impl Names {
    pub fn take(&mut self, wish: &str) -> String {
        self.take_up_to(LONGEST_NAME, wish)
    }

    pub fn take_up_to(&mut self, length: usize, wish: &str) -> String {
        let legal = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let plain: String = wish.chars().map(legal).take(length).collect();
        let base = match plain.trim_matches('-') {
            "" => "unnamed",
            base => base,
        };
        let mut name = base.to_owned();
        let mut number = self.taken.get(base).copied().unwrap_or(1);
        while self.taken.contains_key(&name) {
            number += 1;
            name = format!("{base}-{number}");
        }
        self.taken.insert(name.clone(), 1);
        self.taken.insert(base.to_owned(), number);
        name
    }
}

/// One switch of an export, with either the Nodes or the groups below it.
pub struct ExportedSwitch<'a> {
    pub name: String,
    /// The group's height, counted upward from 1.
    pub tier: usize,
    pub nodes: Vec<&'a NodeName>,
    pub groups: Vec<String>,
}

/// All groups of an export. Each comes after the groups below it.
#[derive(Default)]
pub struct Groups<'a> {
    pub all: Vec<ExportedSwitch<'a>>,
    names: Names,
}

impl<'a> Groups<'a> {
    /// Adds `switch` and all below it. Returns its name and its tier.
    pub fn add(&mut self, switch: &'a Switch) -> (String, usize) {
        let name = self.names.take(&switch.name);
        let mut below: Vec<_> = switch.switches.iter().map(|child| self.add(child)).collect();
        let nodes: Vec<_> = switch.nodes.iter().map(|member| &member.name).collect();
        if below.is_empty() {
            return self.push(name, nodes, below);
        }
        if !nodes.is_empty() {
            let leaf = self.names.take(&format!("{name}-nodes"));
            below.push(self.push(leaf, nodes, Vec::new()));
        }
        self.push(name, Vec::new(), below)
    }

    /// Adds a group above those given.
    pub fn add_root(&mut self, below: Vec<(String, usize)>) {
        let name = self.names.take("root");
        self.push(name, Vec::new(), below);
    }

    fn push(&mut self, name: String, nodes: Vec<&'a NodeName>, below: Vec<(String, usize)>) -> (String, usize) {
        let tier = below.iter().map(|&(_, tier)| tier).max().unwrap_or(0) + 1;
        self.all.push(ExportedSwitch {
            name: name.clone(),
            tier,
            nodes,
            groups: below.into_iter().map(|(name, _)| name).collect(),
        });
        (name, tier)
    }
}
