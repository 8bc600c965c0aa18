//! Text that comes from outside, and text that goes out to people.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    path::Path,
};

/// The size limit of a kubeconfig, a CA bundle, a key or a token. A system's whole CA bundle has under 1 MiB.
const MAX_FILE_MIB: u64 = 16;

/// Reads UTF-8, and by its byte-order mark the UTF-16 that Windows tools write.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Reads a text file of up to [`MAX_FILE_MIB`].
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(decode(&read_bytes(path, MAX_FILE_MIB)?).into_owned())
}

/// Reads no further than the limit, so that a device or a pipe which never ends is refused too.
pub fn read_bytes(path: impl AsRef<Path>, max_mib: u64) -> io::Result<Vec<u8>> {
    let max_bytes = max_mib << 20;
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        let message = format!("it is larger than {max_mib} MiB, which is the limit; check the path");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Escapes what a terminal would obey or a log would split on, so that outside text stays text.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let changes_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || changes_direction {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Writes a number with its noun, as in "1 Node" or "2 Nodes".
pub fn count(number: usize, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with("ch") => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// Writes items as "a, b, c".
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Reads a boolean as Go programs do.
pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
