//! The rules of `--controllers`.

use std::collections::BTreeSet;

use anyhow::bail;
use strum::IntoEnumIterator;

use crate::model::controller::Controller;

/// The controllers that `--controllers` asks for.
#[derive(Debug, Default)]
pub struct Selection {
    pub enabled: BTreeSet<Controller>,
    /// The controllers that are enabled by name, and not merely by `*`.
    pub named: BTreeSet<Controller>,
}

/// One entry of the list: `name` or `-name`.
struct Entry<'a> {
    name: &'a str,
    is_on: bool,
}

impl<'a> Entry<'a> {
    fn parse(text: &'a str) -> Self {
        match text.strip_prefix('-') {
            Some(name) => Self { name, is_on: false },
            None => Self { name: text, is_on: true },
        }
    }

    fn names(&self, controller: Controller) -> bool {
        self.name == controller.name() || self.name == controller.alias()
    }
}

/// Reads the list. The first entry that names a controller decides, and `*` covers the default controllers that no
/// entry names.
pub fn select(list: &[&str]) -> anyhow::Result<Selection> {
    let has_star = list.contains(&"*");
    let entries: Vec<Entry<'_>> = list.iter().filter(|text| **text != "*").map(|text| Entry::parse(text)).collect();
    check_names(&entries)?;

    let mut selection = Selection::default();
    for controller in Controller::iter() {
        match entries.iter().find(|entry| entry.names(controller)) {
            Some(Entry { is_on: true, .. }) => {
                selection.enabled.insert(controller);
                selection.named.insert(controller);
            }
            None if has_star && controller.descriptor().is_default => {
                selection.enabled.insert(controller);
            }
            Some(Entry { is_on: false, .. }) | None => {}
        }
    }
    Ok(selection)
}

fn check_names(entries: &[Entry<'_>]) -> anyhow::Result<()> {
    for entry in entries {
        if !Controller::iter().any(|controller| entry.names(controller)) {
            let names: Vec<_> = Controller::iter().map(Controller::name).collect();
            bail!("--controllers: {:?} is unknown; use *, or any of {}", entry.name, names.join(", "));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enabled(list: &str) -> Result<String, String> {
        let selection = select(&list.split(',').collect::<Vec<_>>()).map_err(|error| error.to_string())?;
        Ok(selection.enabled.iter().map(|controller| controller.alias()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_first_mention_decides() {
        assert_eq!(enabled("*,-service").unwrap(), "cloud-node cloud-node-lifecycle node-topology node-health route");
        assert!(enabled("*").unwrap().ends_with(" service"));
        assert_eq!(enabled("route,-node-route-controller").unwrap(), "route");
        assert_eq!(
            enabled("-cloud-node,cloud-node,-route,tagging,*").unwrap(),
            "cloud-node-lifecycle node-topology node-health tagging service"
        );
        assert_eq!(enabled("-route").unwrap(), "");
        assert_eq!(enabled("service-lb-controller").unwrap(), "service");
    }

    #[test]
    fn an_unknown_name_is_refused() {
        assert!(enabled("*,-Route").unwrap_err().contains("\"Route\" is unknown"));
    }
}
