//! The syntax of the cloud config file: gcfg, an INI dialect in the style of git's configuration.

use std::{iter::Peekable, str::Chars, sync::Arc};

use crate::text;

/// One `key = value`, with the section that it stands in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub line: usize,
    pub section: Section,
    pub key: String,
    /// The text after the `=`, or `None` for a key that has no `=`.
    pub value: Option<String>,
}

/// A section's header, such as `[Site "partner"]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub line: usize,
    pub name: Arc<str>,
    pub subsection: Option<Arc<str>>,
}

/// A mistake in the file, with the number of its line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct LineError {
    pub line: usize,
    pub message: String,
}

/// All headers and entries of a file, in their order.
#[derive(Debug, Default)]
pub struct Document {
    pub sections: Vec<Section>,
    pub entries: Vec<Entry>,
}

pub fn parse(bytes: &[u8]) -> Result<Document, LineError> {
    let text = text::decode(bytes).replace("\r\n", "\n").replace('\r', "\n");
    let mut scanner = Scanner { chars: text.chars().peekable(), line: 1 };
    let mut document = Document::default();
    loop {
        scanner.skip_blanks();
        match scanner.chars.peek() {
            None => return Ok(document),
            Some('[') => document.sections.push(scanner.section().map_err(|message| scanner.error(message))?),
            Some('\n' | ';' | '#') => {}
            Some(_) => document.entries.push(scanner.entry(document.sections.last())?),
        }
        scanner.next_line();
    }
}

/// Reads the text from left to right, and counts its lines.
struct Scanner<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
}

/// Whether the character is white space. A byte-order mark is, wherever joining files has left it, and so is DOS's
/// end-of-file mark.
fn is_blank(c: char) -> bool {
    c != '\n' && (c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}'))
}

impl Scanner<'_> {
    fn error(&self, message: impl Into<String>) -> LineError {
        LineError { line: self.line, message: message.into() }
    }

    fn skip_blanks(&mut self) {
        while self.chars.next_if(|&c| is_blank(c)).is_some() {}
    }

    fn eat(&mut self, expected: char) -> bool {
        self.skip_blanks();
        self.chars.next_if_eq(&expected).is_some()
    }

    fn at_end_of_line(&mut self) -> bool {
        self.skip_blanks();
        matches!(self.chars.peek(), None | Some('\n' | ';' | '#'))
    }

    fn next_line(&mut self) {
        self.chars.find(|&c| c == '\n');
        self.line += 1;
    }

    fn name(&mut self) -> Option<String> {
        self.skip_blanks();
        self.chars.peek().filter(|c| c.is_alphabetic())?;
        Some(std::iter::from_fn(|| self.chars.next_if(|&c| c.is_alphanumeric() || c == '-')).collect())
    }

    fn section(&mut self) -> Result<Section, &'static str> {
        const FORM: &str =
            "a section header is [Global], [Site \"name\"] or [ServiceOverride \"name\"], alone on its line";
        self.eat('[');
        let name = self.name().ok_or(FORM)?.into();
        let subsection = if self.eat('"') { Some(self.quoted()?) } else { None };
        if subsection.as_deref() == Some("") || !self.eat(']') || !self.at_end_of_line() {
            return Err(FORM);
        }
        Ok(Section { line: self.line, name, subsection: subsection.map(Into::into) })
    }

    fn entry(&mut self, section: Option<&Section>) -> Result<Entry, LineError> {
        let line = self.line;
        let key =
            self.name().ok_or_else(|| self.error("expected a section header, key = value, or a comment after #"))?;
        let value = match section {
            None => Err("this stands before any section; put [Global] above it"),
            Some(section) if self.eat('=') => self.value().map(|value| (section, Some(value))),
            Some(section) if self.at_end_of_line() => Ok((section, None)),
            Some(_) => Err("expected = after the key, which may hold only letters, digits and -"),
        };
        let (section, value) = value.map_err(|message| self.error(format!("{key:.60}: {message}")))?;
        Ok(Entry { line, section: section.clone(), key, value })
    }

    fn value(&mut self) -> Result<String, &'static str> {
        self.skip_blanks();
        // `kept` is the length without trailing blanks, which count only in quotes.
        let mut value = String::new();
        let mut kept = 0;
        while let Some(c) = self.chars.next_if(|c| !matches!(c, '\n' | ';' | '#')) {
            match c {
                '"' => value.push_str(&self.quoted()?),
                '\\' if self.chars.next_if_eq(&'"').is_some() => value.push('"'),
                '\\' if self.chars.next_if_eq(&'\n').is_some() => {
                    self.line += 1;
                    continue;
                }
                '\\' => return Err(BAD_ESCAPE),
                c => value.push(c),
            }
            if !is_blank(c) {
                kept = value.len();
            }
        }
        value.truncate(kept);
        Ok(value)
    }

    /// The text up to the closing quote.
    fn quoted(&mut self) -> Result<String, &'static str> {
        let mut text = String::new();
        loop {
            match self.chars.next_if(|&c| c != '\n').ok_or("a double quote is not closed on this line")? {
                '"' => return Ok(text),
                '\\' => text.push(match self.chars.next() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some(c @ ('\\' | '"')) => c,
                    _ => return Err(BAD_ESCAPE),
                }),
                c => text.push(c),
            }
        }
    }
}

const BAD_ESCAPE: &str = r#"put the value in double quotes and double each backslash, as in "^p5\\.""#;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn value(text: &str) -> Result<Option<String>, LineError> {
        parse(format!("[Global]\n{text}").as_bytes()).map(|document| document.entries[0].value.clone())
    }

    #[test]
    fn values_follow_gcfgs_rules() {
        for (text, expected) in [
            ("k = a b  ; comment", "a b"),
            ("k=a#b", "a"),
            (r#"k = " a;b " c"#, " a;b  c"),
            (r#"k = "\\.\t\"" "#, "\\.\t\""),
            ("k = 'a'", "'a'"),
            ("k = a\\\r\nb", "ab"),
            ("k =", ""),
        ] {
            assert_eq!(value(text), Ok(Some(expected.into())), "{text}");
        }
        assert_eq!(value("k # bare"), Ok(None));
    }

    #[test]
    fn an_error_names_its_line_and_key() {
        for (text, expected) in [
            ("Region = x", "line 1: Region: this stands before any section"),
            ("[Global]\n\nk = \"open\nj = 1", "line 3: k: a double quote is not closed"),
            ("[Global]\r\nk = a\\\nb\nj = p5\\.", "line 4: j: put the value in double quotes"),
            ("[Global]\nrole_arn = x", "line 2: role: expected = after the key"),
            ("[Global] x", "line 1: a section header"),
            ("[A \"\"]", "line 1: a section header"),
            ("[Global]\n= x", "line 2: expected a section header"),
        ] {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{text:?} gave {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_quoted_value_survives_any_way_of_saving_the_file(
            text in "[ -~é\t]{0,20}",
            newline in "\n|\r\n|\r",
            encoding in 0..4,
        ) {
            let quoted = text.replace('\\', r"\\").replace('"', r#"\""#);
            let file = format!("; note{newline}[Global]{newline}k = \"{quoted}\" # note{newline}");
            let marked = format!("\u{feff}{file}");
            let bytes: Vec<u8> = match encoding {
                0 => file.into(),
                1 => marked.into(),
                2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            };
            let entries = parse(&bytes).unwrap().entries;
            prop_assert_eq!(entries.iter().map(|e| (e.line, e.value.clone())).collect::<Vec<_>>(), [(3, Some(text))]);
        }

        #[test]
        fn any_text_parses_or_fails_on_one_of_its_lines(text in r#"(\[a\]\n)?[\[\]"\\=;#aé \n]{0,40}"#) {
            if let Err(error) = parse(text.as_bytes()) {
                prop_assert!((1..=text.split('\n').count()).contains(&error.line));
            }
        }
    }
}
