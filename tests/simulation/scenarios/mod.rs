//! Fixed scripts about the passing of time, with the controller's real timings. The invariants hold in these too.

mod balancers;
mod election;
mod history;
mod lifecycle;
mod nlb_options;
mod pods;
mod quotas;
mod timers;

use crate::{
    run::{Sim, run},
    sandbox::node::Node,
    world::{MINUTE, machines::MachineId},
};

/// Runs the script, and fails the test with its last steps if it does not hold.
fn scenario(script: impl AsyncFnOnce(&Sim) + Send) {
    run(1, script).unwrap();
}

impl Sim {
    async fn until_in_service(&self, id: MachineId) {
        self.within(MINUTE, "the Node to be initialized", |world| world.node_is(id, Node::is_initialized)).await;
    }
}
