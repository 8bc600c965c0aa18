//! `aws-ccm topology --watch`.

use std::io::{IsTerminal, Write};

use parking_lot::Mutex;

use super::{Options, output::View};
use crate::{
    cli::print,
    clock,
    fleet::usage::Usages,
    k8s::{self, Connection, NodeCache},
    model::node::Node,
    text::printable,
    timing,
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Runs until it is interrupted, or nobody reads its output.
pub async fn run(connection: &Connection, options: &Options, usages: Usages) -> anyhow::Result<()> {
    let nodes = NodeCache::new(options.scope());
    let usages = Mutex::new(usages);
    // Pods are many and change all the time, so they are listed now and then, and not followed.
    let follow_pods = async {
        loop {
            tokio::time::sleep(timing::WATCHED_PODS_PERIOD).await;
            if let Ok(fresh) = options.read_usages(connection).await {
                *usages.lock() = fresh;
            }
        }
    };
    tokio::select! {
        biased;
        outcome = draw(&nodes, &usages, options) => outcome,
        () = k8s::follow(connection, &nodes) => Ok(()),
        () = follow_pods => Ok(()),
    }
}

async fn draw(cache: &NodeCache, usages: &Mutex<Usages>, options: &Options) -> anyhow::Result<()> {
    let is_terminal = std::io::stdout().is_terminal();
    let mut drawn = String::new();
    loop {
        tokio::time::sleep(timing::REDRAW_PERIOD).await;
        let now = clock::wall();
        let frame = if cache.freshness.is_following() {
            let nodes = cache.all().iter().map(|node| Node::clone(node)).collect();
            frame(&View::new(options, nodes, &usages.lock(), None, now))
        } else {
            "Waiting for the API server. You must be allowed to watch Nodes.\n".into()
        };
        if frame == drawn {
            continue;
        }
        // The separator does not go through `print`, which drops all escapes where colour is not wanted.
        let separator = if is_terminal { CLEAR_SCREEN } else { "\n" };
        if std::io::stdout().write_all(separator.as_bytes()).is_err() {
            return Ok(());
        }
        print(&format!("As of {now:.0}\n{frame}"))?;
        drawn = frame;
    }
}

/// The text of one frame. It also says if there is no room for the fit yet.
fn frame(view: &View<'_>) -> String {
    let mut frame = view.tree();
    if let Err(no_room) = view.check_fit() {
        frame += &format!("There is {no_room}.\n");
    }
    for line in view.notes() {
        frame += &(printable(&line) + "\n");
    }
    frame
}
