//! Every link to the manual leads somewhere, and every public type has its sentence.

#![allow(clippy::unwrap_used)]

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The text files at or below these paths, each with its text.
fn files(paths: &[&str]) -> Vec<(PathBuf, String)> {
    let mut pending: Vec<PathBuf> = paths.iter().map(|path| Path::new(ROOT).join(path)).collect();
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            found.push((path.clone(), String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()));
        }
    }
    found
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
}

/// Whether the link's file exists in that directory, with the heading that the link names.
fn leads_somewhere(link: &str, directory: &Path, own_page: &Path) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let page = if file.is_empty() { own_page.to_owned() } else { directory.join(file) };
    let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
    page.exists() && (wanted.is_empty() || fs::read_to_string(page).is_ok_and(has_heading))
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    for (page, text) in files(&["README.md", "CHANGELOG.md", "docs"]) {
        for found in link.captures_iter(&text) {
            assert!(leads_somewhere(&found[1], page.parent().unwrap(), &page), "{}: {}", page.display(), &found[1]);
        }
    }
}

#[test]
fn every_page_that_a_message_an_alert_or_the_chart_names_exists() {
    let mention = Regex::new(r"docs/[\w/-]+\.\w+(#[\w-]+)?").unwrap();
    let mut count = 0;
    for (file, text) in files(&["src", "manifests", "config", "Makefile"]) {
        for found in mention.find_iter(&text) {
            assert!(leads_somewhere(found.as_str(), Path::new(ROOT), &file), "{}: {}", file.display(), found.as_str());
            count += 1;
        }
    }
    assert!(count > 0);
}

#[test]
fn the_index_has_every_page() {
    let manual = Path::new(ROOT).join("docs");
    let index = fs::read_to_string(manual.join("README.md")).unwrap();
    for (page, _) in files(&["docs/guides", "docs/concepts", "docs/reference", "docs/development"]) {
        let link = format!("({})", page.strip_prefix(&manual).unwrap().display());
        assert!(index.contains(&link), "docs/README.md lacks {link}");
    }
}

/// The compiler's `missing_docs` sees only what the library exports, which is little.
#[test]
fn every_public_type_has_a_sentence() {
    let line_without_comment = r"(?m)^(?:[^/#) \n].*)?\n";
    let attributes = r"(?:#\[.*\n(?: .*\n)*(?:\)\]\n)?)*";
    let public_type = r"pub(?:\(\w+\))? (?:struct|enum|trait|type) \w+";
    let undocumented = Regex::new(&[line_without_comment, attributes, public_type].concat()).unwrap();
    assert!(undocumented.is_match("\n#[derive(\n    Clone,\n)]\npub enum Key {}"));
    for (file, text) in files(&["src"]) {
        assert_eq!(undocumented.find(&text).map(|found| found.as_str()), None, "{}", file.display());
    }
}
