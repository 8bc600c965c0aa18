//! Properties of the Node planners. Plans are applied to a Node's full JSON as the API server would apply them, with
//! EC2 played by a random script.

use std::{sync::Arc, time::Duration};

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{addresses, cloud_node, gate, lifecycle, topology};
use crate::{
    model::{
        action::Action,
        allowlist::Allowlist,
        aws_error::AwsError,
        family::Family,
        instance::{Instance, State},
        label::Label,
        lookup::{Answer, Ask, CompletedLookup, Facts, Finding, LookupFailure, Match},
        node::{Node, SHUTDOWN, UNINITIALIZED},
        overwrite::Part,
        time::Now,
        topology::{Topology, TopologyAnswer, TopologyOutcome, TopologyRefusal},
        write::{PlannedWrite, Write},
    },
    plan::Plan,
    testing,
};

const GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
enum Step {
    Pass(u64),
    Ready(bool),
    /// The kubelet says that it is not Ready.
    Heartbeat,
    Resize(&'static str),
    InstanceIs(State),
    InstanceMissing {
        witnessed: bool,
    },
    InstanceFails(&'static str),
    Layers(Vec<String>),
    NoLayers,
    TopologyFails(&'static str),
    TopologyRejects,
    TopologyRefuses(&'static str),
}

fn error_step() -> impl Strategy<Value = Step> {
    let code = || {
        select(vec!["RequestLimitExceeded", "InternalError", "Timeout", "AuthFailure", "InvalidInstanceID.NotFound"])
    };
    prop_oneof![
        (1..400u64).prop_map(Step::Pass),
        any::<bool>().prop_map(Step::Ready),
        Just(Step::Heartbeat),
        code().prop_map(Step::InstanceFails),
        code().prop_map(Step::TopologyFails),
        Just(Step::TopologyRejects),
        select(vec![State::Running, State::Running, State::Pending, State::Stopping, State::Stopped])
            .prop_map(Step::InstanceIs),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => error_step(),
        1 => Just(Step::InstanceIs(State::Terminated)),
        3 => any::<bool>().prop_map(|witnessed| Step::InstanceMissing { witnessed }),
        2 => vec("nn-[ab]|no label!", 1..5).prop_map(Step::Layers),
        3 => Just(Step::NoLayers),
        1 => select(vec!["UnauthorizedOperation", "UnsupportedOperation"]).prop_map(Step::TopologyRefuses),
    ]
}

struct World {
    json: Value,
    node: Node,
    facts: Facts,
    asks: Vec<Ask>,
    now: Now,
    instance_type: &'static str,
    init: cloud_node::Policy,
    deleted: bool,
}

fn error(code: &str) -> Arc<AwsError> {
    Arc::new(AwsError::new(Action::DescribeInstances, code, ""))
}

impl World {
    fn new(instance_type: &'static str, foreign_taints: &[String]) -> Self {
        let taints = foreign_taints
            .iter()
            .map(|key| json!({ "key": key, "value": "x", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z" }));
        let json = json!({
            "metadata": { "name": "n", "labels": { "team": "ml", "topology.k8s.aws/ultraserver-id": "u" } },
            "spec": {
                "providerID": format!("aws:///us-west-2a/{}", testing::instance(1).id),
                "taints": taints.chain([json!({ "key": UNINITIALIZED, "effect": "NoSchedule" })]).collect::<Vec<_>>(),
            },
            "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] },
        });
        let at = Instant::now();
        let topology = gate::Policy {
            allowlist: Allowlist::DEFAULT.parse().unwrap(),
            gate: gate::Gate::Definitive,
            wait_timeout: None,
            sync_period: Duration::from_secs(100),
            extra_labels: vec![gate::ExtraLabel::CapacityBlock, gate::ExtraLabel::PlacementGroup],
            labels_vpc: true,
            slinky_topology: Some("aws".into()),
        };
        let addresses = addresses::Policy { families: vec![Family::Ipv4], extent: addresses::Extent::All };
        let init = cloud_node::Policy {
            addresses,
            topology,
            refresh_period: Duration::from_secs(50),
            tag_labels: Default::default(),
            health: None,
        };
        let node = testing::node_seen_at(&json, at);
        let now = Now { at, wall: Default::default(), origin: at };
        Self { json, node, facts: Facts::default(), asks: Vec::new(), now, instance_type, init, deleted: false }
    }

    fn plans(&self) -> [Plan; 3] {
        let life = lifecycle::Policy {
            monitor_period: Duration::from_secs(5),
            missing_grace: GRACE,
            refresh_period: self.init.refresh_period,
            looks_ahead: false,
            out_of_service_taint: true,
            gate: Some(self.init.topology.clone()),
        };
        [
            cloud_node::plan(&self.node, &self.facts, &self.init, self.now),
            topology::plan(&self.node, &self.facts, &self.init.topology, self.now),
            lifecycle::plan(&self.node, &self.facts, &life, self.now),
        ]
    }

    /// Takes the changes to the `written` parts for our own.
    fn reread(&mut self, written: &[Part]) {
        self.node = testing::node_seen_at(&self.json, self.now.at).succeeding(&self.node, written);
    }

    fn apply(&mut self, plan: Plan) {
        self.asks.extend(plan.asks);
        for PlannedWrite { write, .. } in plan.writes {
            self.deleted |= matches!(write, Write::Delete { .. });
            testing::apply(&mut self.json, &write.request(&self.node, self.now.wall));
            self.reread(&Part::changed_by(&write, &self.node));
        }
    }

    /// Lets something happen, then gives each controller one turn. EC2 replies about topology only when asked.
    fn step(&mut self, step: &Step) {
        self.now.at += Duration::from_millis(1);
        let at = self.now.at;
        let failure = |code| Some(LookupFailure { error: error(code), since: at });
        match step {
            &Step::Pass(seconds) => {
                self.now.at += Duration::from_secs(seconds);
                self.now.wall += Duration::from_secs(seconds);
            }
            Step::Heartbeat => {
                let condition = json!({ "type": "Ready", "status": "False", "lastHeartbeatTime": self.now.wall });
                self.json["status"]["conditions"][0] = condition;
            }
            &Step::Resize(instance_type) => self.instance_type = instance_type,
            Step::Ready(ready) => {
                self.json["status"]["conditions"][0]["status"] = json!(if *ready { "True" } else { "Unknown" })
            }
            &Step::InstanceIs(state) => self
                .find(Some(Instance { state, instance_type: self.instance_type.into(), ..testing::instance(1) }), true),
            &Step::InstanceMissing { witnessed } => self.find(None, witnessed),
            Step::InstanceFails(code) => {
                self.facts.instance.failure = self.facts.instance.failure.take().or(failure(code))
            }
            Step::TopologyFails(code) => self.facts.topology.failure = failure(code),
            Step::Layers(layers) => {
                let layers = layers.iter().map(|layer| layer.as_str().into()).collect();
                self.outcome(TopologyOutcome::Layers(Topology { layers, ..Topology::default() }.into()))
            }
            Step::NoLayers => self.outcome(TopologyOutcome::Nothing { received: at }),
            Step::TopologyRejects => self.outcome(TopologyOutcome::Rejected(error("InvalidInstanceID.NotFound"))),
            Step::TopologyRefuses(code) => {
                self.facts.refusal = Some(TopologyRefusal { error: error(code), until: at + GRACE })
            }
        }
        self.facts.refusal.take_if(|refusal| refusal.until <= self.now.at);
        self.reread(&[]);
        // The topology controller goes last, because it follows up on the writes of both others.
        for controller in [0, 2, 1] {
            self.apply(self.plans().into_iter().nth(controller).unwrap());
        }
    }

    fn run(&mut self, steps: &[Step]) {
        for step in steps.iter() {
            self.step(step);
        }
    }

    fn find(&mut self, instance: Option<Instance>, witnessed: bool) {
        let previous = self.facts.instance.answer.as_ref().map(|answer| &answer.value);
        let waited =
            self.facts.instance.failure.as_ref().map_or(Duration::ZERO, |failure| self.now.since(failure.since));
        let check = CompletedLookup { at: self.now.at, waited, witnessed };
        let value = Finding::after(previous, instance.map(|instance| Match::by_id(Arc::new(instance))), check);
        self.facts.instance.answer = Some(Answer { at: self.now.at, value });
        self.facts.instance.failure = None;
    }

    fn outcome(&mut self, outcome: TopologyOutcome) {
        let mut questions =
            self.asks.drain(..).filter_map(|ask| if let Ask::Topology(_, asked, _) = ask { Some(asked) } else { None });
        if let Some(asked) = questions.next_back() {
            self.facts.topology.answer = Some(Answer { at: self.now.at, value: TopologyAnswer { asked, outcome } });
            self.facts.topology.failure = None;
        }
    }
}

fn instance_type() -> impl Strategy<Value = &'static str> {
    select(vec!["p5.48xlarge", "m5.large"])
}

#[test]
fn a_node_released_without_layers_is_asked_about_again_soon_however_long_it_waited() {
    let mut world = World::new("p5.48xlarge", &[]);
    let running = || Step::InstanceIs(State::Running);
    let steps = [
        running(),
        Step::Pass(3650),
        Step::NoLayers,
        running(),
        Step::Pass(5),
        running(),
        Step::Layers(vec!["nn-a".into()]),
    ];
    for step in steps[..4].iter() {
        world.step(step);
    }
    assert!(!world.node.is_uninitialized());
    for step in steps[4..].iter() {
        world.step(step);
    }
    assert!(world.node.has_layers());
}

#[test]
fn no_node_is_released_onto_an_instance_that_can_never_run_again() {
    for (state, is_released) in [(State::Stopping, true), (State::ShuttingDown, false), (State::Terminated, false)] {
        let mut world = World::new("m5.large", &[]);
        world.run(&[Step::InstanceIs(state), Step::Pass(5)]);
        assert_eq!(!world.node.is_uninitialized(), is_released, "{state}");
    }
}

#[test]
fn an_empty_answer_from_a_moment_when_ec2_had_lost_the_instance_is_void() {
    let mut world = World::new("p5.48xlarge", &[]);
    let running = || Step::InstanceIs(State::Running);
    [running(), Step::NoLayers, Step::InstanceMissing { witnessed: true }, running()]
        .iter()
        .for_each(|step| world.step(step));
    assert!(world.node.is_uninitialized() && matches!(world.asks.last(), Some(Ask::Topology(..))));
}

/// A GPU Node that is Ready and in service under the switch `nn-old`.
fn serving() -> World {
    let mut world = World::new("p5.48xlarge", &[]);
    world.run(&[Step::Ready(true), Step::InstanceIs(State::Running), Step::Layers(vec!["nn-old".into()])]);
    assert!(!world.node.is_uninitialized());
    world
}

#[test]
fn an_outage_between_two_misses_is_no_grace_period() {
    let miss = || Step::InstanceMissing { witnessed: true };
    let mut world = serving();
    world.run(&[Step::Ready(false), miss(), Step::Pass(40), Step::InstanceFails("Timeout"), Step::Pass(600), miss()]);
    assert!(!world.deleted);
    world.run(&[Step::Pass(20), miss()]);
    assert!(world.deleted);
}

#[test]
fn a_heartbeat_protects_a_node_for_ten_minutes() {
    let miss = || Step::InstanceMissing { witnessed: true };
    let mut world = serving();
    world.run(&[Step::Heartbeat, miss(), Step::Pass(599), miss()]);
    assert!(!world.deleted && world.plans()[2].events[0].message.contains("its kubelet reports"));
    world.run(&[Step::Pass(1), miss()]);
    assert!(world.deleted);
}

#[test]
fn a_machine_whose_kubelet_outlives_the_grace_period_is_on_record_until_ec2_shows_it() {
    let miss = || Step::InstanceMissing { witnessed: true };
    for (last_state, outlives_by, is_kept) in
        [(State::Running, 61, true), (State::Running, 50, false), (State::Terminated, 61, false)]
    {
        let mut world = serving();
        world.run(&[Step::InstanceIs(last_state), miss(), Step::Pass(outlives_by), Step::Heartbeat, miss()]);
        assert_eq!(world.node.is_out_of_sight, is_kept, "{last_state} and {outlives_by} s");

        // The controller restarts, and the kubelet falls silent.
        (world.node, world.facts) = (testing::node_seen_at(&world.json, world.now.at), Facts::default());
        world.run(&[Step::Ready(false), miss(), Step::Pass(3600), miss()]);
        assert_eq!(world.deleted, !is_kept);
        if is_kept {
            world.run(&[Step::InstanceIs(State::Running), miss(), Step::Pass(61), miss()]);
            assert!(world.deleted);
        }
    }
}

#[test]
fn what_another_writer_has_changed_is_undone_only_on_a_newer_answer() {
    let mut world = serving();
    world.json["metadata"]["labels"][&*Label::Layer(1).key()] = json!("nn-theirs");
    world.json["metadata"]["labels"][&*Label::Zone.key()] = json!("their-zone");
    let labels =
        |world: &World| [Label::Layer(1), Label::Zone].map(|label| world.node.label(label).unwrap().to_owned());
    world.run(&[Step::Pass(1)]);
    assert_eq!(labels(&world), ["nn-theirs", "their-zone"]);
    world.run(&[Step::InstanceIs(State::Running)]);
    assert_eq!(labels(&world), ["nn-theirs", "us-west-2a"]);
    world.run(&[Step::Layers(vec!["nn-new".into()])]);
    assert_eq!(labels(&world), ["nn-new", "us-west-2a"]);
}

#[test]
fn a_ready_node_is_reported_even_once_ec2_has_forgotten_its_instance() {
    let mut world = serving();
    let miss = || Step::InstanceMissing { witnessed: true };
    for (steps, expected) in [
        (vec![Step::InstanceIs(State::Terminated)], Some("InstanceTerminated")),
        (vec![miss()], None),
        (vec![Step::Pass(300), miss()], Some("InstanceUnknown")),
    ] {
        world.run(&steps);
        assert_eq!(world.plans()[0].events.first().map(|event| &*event.reason), expected);
    }
    assert!(!world.deleted);
}

#[test]
fn after_a_resize_the_old_layers_outlast_errors_and_go_on_a_definitive_answer() {
    let mut world = serving();
    world.run(&[Step::Resize("m5.large"), Step::InstanceIs(State::Running), Step::TopologyFails("InternalError")]);
    world.run(&[Step::TopologyRefuses("UnauthorizedOperation")]);
    assert!(world.node.has_layers() && world.node.label(Label::InstanceType) == Some("m5.large"));
    world.run(&[Step::Pass(61), Step::InstanceIs(State::Running), Step::NoLayers]);
    assert!(!world.node.has_layers() && !world.node.resized);
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn planning_again_changes_nothing_and_no_timer_is_in_the_past(
        instance_type in instance_type(),
        steps in vec(any_step(), 0..40),
    ) {
        let mut world = World::new(instance_type, &[]);
        for step in &steps {
            world.step(step);
            for plan in world.plans() {
                prop_assert_eq!(plan.writes, []);
                prop_assert!(plan.wake.is_none_or(|wake| wake > world.now.at));
            }
        }
    }

    #[test]
    fn foreign_labels_and_taints_survive(
        instance_type in instance_type(),
        taints in prop::collection::btree_set("example.com/[ab]|node.kubernetes.io/out-of-service", 0..3),
        steps in vec(any_step(), 0..40),
    ) {
        let mut world = World::new(instance_type, &Vec::from_iter(taints.clone()));
        let before = world.json.clone();
        let foreign_taints = |node: &Value| node["spec"]["taints"].as_array().unwrap()[..taints.len()].to_vec();
        for step in &steps {
            world.step(step);
            prop_assert_eq!(foreign_taints(&world.json), foreign_taints(&before));
            for (key, value) in before["metadata"]["labels"].as_object().unwrap() {
                prop_assert_eq!(&world.json["metadata"]["labels"][key], value);
            }
        }
    }

    #[test]
    fn an_allowlisted_node_is_released_only_on_a_definitive_answer(steps in vec(any_step(), 0..40)) {
        let mut world = World::new("p5.48xlarge", &[]);
        let mut running = false;
        let mut definitive = false;
        let mut empty_while_running = false;
        for step in &steps {
            match *step {
                Step::InstanceIs(state) => running = state == State::Running,
                Step::InstanceMissing { .. } if !definitive => empty_while_running = false,
                Step::NoLayers => empty_while_running |= running,
                Step::Layers(_) | Step::TopologyRefuses(_) => definitive = true,
                _ => {}
            }
            definitive |= empty_while_running && matches!(step, Step::InstanceIs(State::Running));
            world.step(step);
            prop_assert!(definitive || world.node.is_uninitialized());
        }
    }

    #[test]
    fn layers_for_a_running_instance_release_the_node_whatever_failed_before(steps in vec(error_step(), 0..30)) {
        let mut world = World::new("p5.48xlarge", &[]);
        let recovery = [Step::InstanceIs(State::Running), Step::Pass(20), Step::Layers(vec!["nn-a".into()])];
        for step in steps.iter().chain(&recovery) {
            world.step(step);
        }
        prop_assert!(!world.node.is_uninitialized() && world.node.conditions.is_empty());
        prop_assert_eq!(world.node.label(Label::Layer(1)), Some("nn-a"));
    }

    #[test]
    fn a_restarted_gpu_node_is_never_schedulable_with_its_old_layers(steps in vec(any_step(), 0..40)) {
        let mut world = serving();
        world.run(&[Step::Ready(false), Step::InstanceIs(State::Stopped)]);
        for step in &steps {
            world.step(step);
            prop_assert!(world.node.has_taint(SHUTDOWN) || world.node.label(Label::Layer(1)) != Some("nn-old"));
        }
    }

    #[test]
    fn layers_return_a_restarted_node_to_service_whatever_failed_before(steps in vec(error_step(), 0..30)) {
        let mut world = serving();
        world.run(&[Step::Ready(false), Step::InstanceIs(State::Stopped)]);
        world.run(&steps);
        world.run(&[Step::Heartbeat, Step::InstanceIs(State::Running), Step::Pass(20)]);
        world.run(&[Step::Layers(vec!["nn-new".into()]), Step::Pass(1)]);
        prop_assert!(world.node.taints.is_empty() && world.node.conditions.is_empty());
        prop_assert_eq!(world.node.label(Label::Layer(1)), Some("nn-new"));
    }

    #[test]
    fn no_sequence_of_errors_deletes_a_node_or_removes_a_layer(
        instance_type in instance_type(),
        steps in vec(error_step(), 0..60),
    ) {
        let mut world = World::new(instance_type, &[]);
        let start = [Step::InstanceIs(State::Running), Step::Layers(vec!["nn-a".into()]),
            Step::InstanceMissing { witnessed: true }];
        world.run(&start);
        world.run(&steps);
        let was_stopped = world.node.has_taint(SHUTDOWN);
        world.step(&Step::NoLayers);
        prop_assert!(!world.deleted && (world.node.has_layers() || was_stopped));
    }

    #[test]
    fn a_node_is_deleted_only_when_unready_and_terminated_or_long_missing(steps in vec(any_step(), 0..60)) {
        let mut world = World::new("m5.large", &[]);
        let mut missing_since = None;
        let mut is_long_missing = false;
        for step in &steps {
            world.step(step);
            match *step {
                Step::InstanceIs(_) => (missing_since, is_long_missing) = (None, false),
                Step::InstanceFails(_) => is_long_missing = false,
                Step::InstanceMissing { witnessed } => {
                    is_long_missing = world.now.since(*missing_since.get_or_insert(world.now.at)) >= GRACE && witnessed;
                }
                _ => {}
            }
            let is_terminated = matches!(step, Step::InstanceIs(State::Terminated));
            let justified = is_terminated || (is_long_missing && !world.node.kubelet_reports(world.now.wall));
            prop_assert!(!world.deleted || (justified && !world.node.ready));
            if world.deleted {
                break;
            }
        }
    }
}
