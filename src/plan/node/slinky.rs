//! The annotation from which Slinky, Slurm's operator, learns where a Node is.

/// The annotation's new value, with our entry for `topology` set or removed. Entries for other topologies stay.
pub(super) fn spec(present: Option<&str>, topology: &str, zone_id: Option<&str>, layers: &[&str]) -> Option<String> {
    let is_ours = |entry: &&str| entry.split(':').next() == Some(topology);
    let mut entries: Vec<String> = Vec::new();
    if let (Some(zone_id), Some(last)) = (zone_id, layers.last()) {
        // Slurm refuses a child below a switch that holds nodes, and a deeper type may come to share this one.
        entries.push(format!("{topology}:root:{zone_id}:{}:{last}-nodes", layers.join(":")));
    }
    let others = present.unwrap_or_default().split(',').filter(|entry| !entry.is_empty() && !is_ours(entry));
    entries.extend(others.map(String::from));
    (!entries.is_empty()).then(|| entries.join(","))
}

/// The annotation's value without the entries that have the shape of ours, whatever their topology is called.
pub(super) fn without_our_entries(present: &str) -> Option<String> {
    let is_ours = |entry: &str| match entry.split(':').collect::<Vec<_>>()[..] {
        [_, "root", _, .., switch, leaf] => leaf.strip_suffix("-nodes") == Some(switch),
        _ => false,
    };
    let others: Vec<&str> = present.split(',').filter(|entry| !is_ours(entry)).collect();
    (!others.is_empty()).then(|| others.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_entry_is_set_and_removed() {
        assert_eq!(
            spec(Some("racks:r1,aws:root:old"), "aws", Some("az1"), &["a", "b"]).unwrap(),
            "aws:root:az1:a:b:b-nodes,racks:r1"
        );
        assert_eq!(spec(Some("aws:root:old,aws2:x"), "aws", Some("az1"), &[]).unwrap(), "aws2:x");
        assert_eq!(spec(Some("aws:root:old"), "aws", None, &["a"]), None);
    }
}
