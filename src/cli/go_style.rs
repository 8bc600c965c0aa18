//! Making clap read a command line as a Go program does, so that existing argument lists start unchanged.

use std::{any::TypeId, collections::BTreeSet, ffi::OsString, time::Duration};

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource};

use crate::config::go_values as go;

/// The Go CCM's flags that have no effect here, by type.
const IGNORED_BOOLEANS: &str = "allow-untagged-cloud enable-leader-migration disable-http2-serving permit-port-sharing \
    permit-address-sharing profiling contention-profiling webhook-disable-http2-serving log-text-split-stream";
const IGNORED_DURATIONS: &str = "node-sync-period controller-start-interval min-resync-period log-flush-frequency";
const IGNORED_INTEGERS: &str = "concurrent-node-lifecycle-syncs http2-max-streams-per-connection webhook-secure-port";
const IGNORED_TEXTS: &str = "external-cloud-volume-plugin feature-gates cidr-allocator-type \
    kube-api-content-type leader-migration-config tls-curve-preferences tls-sni-cert-key requestheader-client-ca-file \
    requestheader-allowed-names requestheader-uid-headers requestheader-username-headers requestheader-group-headers \
    requestheader-extra-headers-prefix webhooks webhook-bind-address webhook-cert-dir webhook-tls-cert-file \
    webhook-tls-private-key-file webhook-tls-min-version webhook-tls-cipher-suites webhook-tls-curve-preferences \
    webhook-tls-sni-cert-key vmodule log-text-info-buffer-size";

pub fn adapt(command: Command) -> Command {
    let hidden = |names: &'static str| names.split(' ').map(|name| Arg::new(name).long(name).hide(true));
    command
        .args(hidden(IGNORED_BOOLEANS).map(|arg| arg.value_parser(go::boolean)))
        .args(hidden(IGNORED_DURATIONS).map(|arg| arg.value_parser(go::signed_duration)))
        .args(hidden(IGNORED_INTEGERS).map(|arg| arg.value_parser(go::integer)))
        .args(hidden(IGNORED_TEXTS))
        .args_override_self(true)
        .mut_args(|arg| match arg.get_value_parser().type_id() {
            id if id == TypeId::of::<bool>() => boolean(arg),
            _ if arg.is_require_equals_set() => arg,
            id if id == TypeId::of::<Duration>() => arg.value_name("DURATION").allow_hyphen_values(true),
            _ => arg.allow_hyphen_values(true),
        })
}

/// Makes a flag a boolean in Go's way: bare it is true, and a value needs `=`.
fn boolean(arg: Arg) -> Arg {
    let arg =
        if arg.get_default_values().is_empty() { arg.default_value("false").hide_default_value(true) } else { arg };
    let arg = arg.action(ArgAction::Set).value_parser(go::boolean).value_name("BOOL");
    arg.num_args(0..=1).require_equals(true).default_missing_value("true")
}

/// Drops empty positionals, which templates leave behind; takes `_` for `-` in a flag's name; and moves a subcommand
/// to the front, since kubectl's users put flags on either side of it.
pub fn normalize(command: &Command, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let all = command.get_arguments().chain(command.get_subcommands().flat_map(Command::get_arguments));
    let take_next_word: BTreeSet<String> = all
        .filter(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set())
        .flat_map(|arg| {
            [arg.get_long().map(|long| format!("--{long}")), arg.get_short().map(|short| format!("-{short}"))]
        })
        .flatten()
        .collect();
    let mut args = args.into_iter();
    let mut normal: Vec<_> = args.next().into_iter().collect();
    let mut seen_positional = false;
    while let Some(arg) = args.next() {
        match arg.to_str() {
            Some("") => {}
            Some(flag) if flag.starts_with('-') => {
                let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
                let flag = if name.starts_with("--") { name.replace('_', "-") + value } else { flag.to_owned() };
                normal.push(flag.as_str().into());
                if take_next_word.contains(&flag)
                    && let Some(value) = args.next()
                {
                    normal.push(value);
                }
            }
            _ if !seen_positional => {
                seen_positional = true;
                let position = if command.find_subcommand(&arg).is_some() { 1 } else { normal.len() };
                normal.insert(position, arg);
            }
            _ => normal.push(arg),
        }
    }
    normal
}

pub fn ignored(matches: &ArgMatches) -> Vec<&'static str> {
    let names = [IGNORED_BOOLEANS, IGNORED_DURATIONS, IGNORED_INTEGERS, IGNORED_TEXTS]
        .into_iter()
        .flat_map(|names| names.split(' '));
    names.filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine)).collect()
}

/// clap's message and tip without the usage, so that it is one line in a pod's log.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let message = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ").replace(":; ", ": ");
    format!("{} (see aws-ccm --help)", message.trim_start_matches("error: "))
}
