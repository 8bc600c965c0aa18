//! Playing in a running sandbox from a second terminal.
//!
//! The sandbox writes a file to source, which puts `kubectl`, `aws-ccm` and `sandbox` on the path. The last sends each
//! [`Action`] over a socket in the sandbox's directory.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::{
        fs::{PermissionsExt, symlink},
        net::{UnixListener, UnixStream},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    demo,
    sandbox::{
        Ccm, Sandbox,
        ec2::{DENIED, Instance, THROTTLED, TOPOLOGY, health::CHECKS},
        node::Node,
        tools::tool,
    },
};

const SOCKET: &str = "socket";
const LOG: &str = "controller.log";

#[derive(clap::Args)]
#[command(bin_name = "sandbox")]
pub struct Options {
    /// The sandbox's directory
    #[arg(long, hide = true)]
    dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

/// A `node` is a Node's name, that name up to its first dot, or its instance's ID.
#[derive(clap::Subcommand, Serialize, Deserialize)]
enum Action {
    /// Launch instances, whose Nodes then join
    Launch {
        #[arg(default_value = "p5.48xlarge")]
        instance_type: String,
        #[arg(long, default_value_t = 1)]
        count: u16,
    },
    /// Stop a Node's instance
    Stop { node: String },
    /// Start it again, under other switches. A running one is stopped first
    #[command(alias = "start")]
    Move { node: String },
    /// Terminate it
    Terminate { node: String },
    /// Have one of its checks fail
    Impair {
        node: String,
        #[arg(long, default_value = CHECKS[0], value_parser = CHECKS)]
        check: String,
    },
    /// Schedule its retirement
    Maintenance {
        node: String,
        #[arg(long, default_value_t = 48)]
        in_hours: u16,
    },
    /// Have EC2 throttle every call of an action
    Throttle {
        #[arg(default_value = TOPOLOGY)]
        action: String,
    },
    /// Have IAM deny an action
    Deny {
        #[arg(default_value = TOPOLOGY)]
        action: String,
    },
    /// End all throttling and denials, or else one Node's faults and maintenance
    Heal { node: Option<String> },
    /// Follow the controller's log
    Log {
        #[arg(long)]
        no_follow: bool,
    },
}

/// What to print, on success and on failure.
type Reply = Result<String, String>;

/// The second terminal's side.
pub fn send(Options { dir, action }: &Options) {
    let reply = match action {
        Action::Log { no_follow } => {
            let mut tail = Command::new("tail");
            Err(tail.args(["-n", "100"]).args((!no_follow).then_some("-f")).arg(dir.join(LOG)).exec().to_string())
        }
        _ => ask(dir, action).unwrap_or_else(|error| Err(format!("the sandbox does not answer: {error}"))),
    };
    match reply {
        Ok(text) => println!("{text}"),
        Err(text) => {
            eprintln!("error: {text}");
            std::process::exit(1);
        }
    }
}

fn ask(dir: &Path, action: &Action) -> anyhow::Result<Reply> {
    let mut socket = UnixStream::connect(dir.join(SOCKET))?;
    writeln!(socket, "{}", serde_json::to_string(action)?)?;
    Ok(serde_json::from_reader(socket)?)
}

/// The sandbox's side. It runs until the process ends.
pub fn serve(sandbox: &Sandbox, controller: &Ccm) {
    let dir = sandbox.plane.scratch.path();
    let listener = UnixListener::bind(dir.join(SOCKET)).unwrap();
    symlink(controller.log_path(), dir.join(LOG)).unwrap();
    println!(
        "\nThe sandbox runs until you press Ctrl-C. In another terminal:\n\n  source {}",
        write_env(sandbox).display()
    );
    println!("  kubectl get nodes\n  aws-ccm doctor\n  sandbox launch p5.48xlarge --count 4\n  sandbox --help");
    for mut socket in listener.incoming().flatten() {
        let request = BufReader::new(&socket).lines().next().and_then(Result::ok).unwrap_or_default();
        let reply =
            serde_json::from_str(&request).map_err(|error| error.to_string()).and_then(|action| act(sandbox, action));
        // The other terminal may have given up.
        let _ = serde_json::to_writer(&mut socket, &reply);
    }
}

/// Writes the three commands, and returns the file to source. Only `aws-ccm` gets the variables for the simulator.
fn write_env(sandbox: &Sandbox) -> PathBuf {
    let dir = sandbox.plane.scratch.path();
    let bin = dir.join("bin");
    fs::create_dir(&bin).unwrap();
    let script = |name: &str, body: String| {
        fs::write(bin.join(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    };
    script("kubectl", format!("exec {:?} --cache-dir={:?} \"$@\"", tool("kubectl"), dir.join("cache")));
    script("sandbox", format!("exec {:?} play --dir={dir:?} \"$@\"", std::env::current_exe().unwrap()));

    let command = sandbox.command();
    let variables = command.get_envs().filter_map(|(name, value)| Some(format!("{}={:?} ", name.display(), value?)));
    let run = format!(
        "exec env -i TERM=\"$TERM\" NO_COLOR=\"$NO_COLOR\" {}{:?}",
        variables.collect::<String>(),
        sandbox.binary
    );
    let flags = format!("{:?} {:?}", demo::FLAGS[0], sandbox.config(""));
    script("aws-ccm", format!("case $1 in\n  doctor | capacity) {run} \"$@\" {flags} ;;\n  *) {run} \"$@\" ;;\nesac"));

    let env = dir.join("env");
    fs::write(&env, format!("export KUBECONFIG={:?}\nexport PATH={bin:?}:\"$PATH\"\n", sandbox.plane.kubeconfig))
        .unwrap();
    env
}

fn act(sandbox: &Sandbox, action: Action) -> Reply {
    let ec2 = &sandbox.ec2;
    match action {
        Action::Launch { instance_type, count } => {
            let launch = |_| {
                let instance = ec2.launch(&instance_type);
                sandbox.register(Node::of(&instance));
                format!("{} {}", instance.dns, instance.id)
            };
            return Ok((0..count).map(launch).collect::<Vec<_>>().join("\n"));
        }
        Action::Stop { node } => change(sandbox, &find(sandbox, &node)?, |instance| instance.state = "stopped"),
        Action::Terminate { node } => change(sandbox, &find(sandbox, &node)?, |instance| instance.state = "terminated"),
        Action::Move { node } => {
            let instance = find(sandbox, &node)?;
            change(sandbox, &instance, |instance| instance.state = "stopped");
            let layers: Vec<_> =
                instance.layers.iter().map(|_| format!("nn-moved{:012x}", fastrand::u64(..1 << 48))).collect();
            change(sandbox, &instance, |instance| {
                instance.restart_under(&Vec::from_iter(layers.iter().map(String::as_str)))
            });
        }
        Action::Impair { node, check } => ec2.impair(&find(sandbox, &node)?, &check),
        Action::Maintenance { node, in_hours } => {
            ec2.schedule(&find(sandbox, &node)?, "instance-retirement", Duration::from_hours(in_hours.into()));
        }
        Action::Throttle { action } => ec2.fail(known(sandbox, &action)?, THROTTLED),
        Action::Deny { action } => ec2.fail(known(sandbox, &action)?, DENIED),
        Action::Heal { node: None } => ec2.heal(),
        Action::Heal { node: Some(node) } => ec2.edit(&find(sandbox, &node)?, |instance| {
            instance.checks.clear();
            instance.events.clear();
        }),
        Action::Log { .. } => return Err("the log is a file".into()),
    }
    Ok("Done. Watch it with sandbox log, or aws-ccm topology --nodes --watch.".into())
}

fn find(sandbox: &Sandbox, node: &str) -> Result<Instance, String> {
    let is_named = |instance: &&Instance| {
        instance.id == node || instance.dns == node || instance.dns.starts_with(&format!("{node}."))
    };
    let cloud = sandbox.ec2.cloud();
    let found = cloud.instances.values().filter(|instance| instance.state != "terminated").find(is_named);
    found.cloned().ok_or_else(|| format!("there is no instance for {node:?}; kubectl get nodes lists the Nodes"))
}

/// Takes the name with or without `ec2:`.
fn known<'a>(sandbox: &Sandbox, action: &'a str) -> Result<&'a str, String> {
    let action = action.trim_start_matches("ec2:");
    let mut actions = Vec::from_iter(sandbox.ec2.cloud().buckets.keys().cloned());
    actions.sort();
    if actions.iter().any(|known| known == action) {
        Ok(action)
    } else {
        Err(format!("use one of {}", actions.join(", ")))
    }
}

/// The kubelet reports while the instance runs, and is silent otherwise.
fn change(sandbox: &Sandbox, instance: &Instance, edit: impl FnOnce(&mut Instance)) {
    sandbox.ec2.edit(instance, edit);
    if sandbox.find(&instance.dns).is_some() {
        sandbox.set_ready(&instance.dns, sandbox.ec2.current(instance).state == "running");
    }
}
