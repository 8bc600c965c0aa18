//! The tables of `docs/reference/flags.md`, made from the flags' own help.

use clap::{Arg, Command};

use crate::testing;

fn table(command: &Command, heading: Option<&str>) -> String {
    let mut text = String::from("| Flag | Default | Meaning |\n|---|---|---|\n");
    for flag in command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_help_heading() == heading) {
        text += &row(flag);
    }
    text
}

fn row(flag: &Arg) -> String {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    // A default that is no plain value is written into the help.
    let (meaning, default) = match (help.split_once(" [default: "), flag.get_default_values()) {
        (Some((meaning, default)), _) => (meaning, default.trim_end_matches(']').to_owned()),
        (None, [value]) if !value.is_empty() => (&*help, format!("`{}`", value.display())),
        (None, _) => (&*help, String::new()),
    };
    let mut meaning = meaning.replace('*', "\\*");
    let choices = flag.get_possible_values();
    if flag.get_action().takes_values() && !flag.is_hide_possible_values_set() && !choices.is_empty() {
        let names: Vec<_> = choices.iter().map(|choice| format!("`{}`", choice.get_name())).collect();
        meaning += &format!(": {}", names.join(", "));
    }
    format!("| `--{}` | {} | {meaning} |\n", flag.get_long().unwrap(), default.replace('|', "\\|"))
}

#[test]
fn the_flag_reference_is_made_from_the_code() {
    let command = super::command();
    let mut headings: Vec<_> =
        command.get_arguments().filter(|arg| !arg.is_hide_set()).map(Arg::get_help_heading).collect();
    headings.dedup();
    let mut text = String::new();
    for heading in headings {
        text += &format!("## {}\n\n{}\n", heading.unwrap_or("General"), table(&command, heading));
    }
    testing::assert_generated("docs/reference/flags.md", &text);
}
