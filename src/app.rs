//! The one place that puts the program together: the clients, the Lease, the tasks, and shutting down.

use std::{collections::BTreeSet, pin::pin, sync::Arc};

use anyhow::{anyhow, bail};
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tracing::{Instrument, debug, info, info_span, warn};

use crate::{
    aws::{self, Sites},
    config::settings::Settings,
    controllers::{
        self, Context,
        health::{left_marks, pod_warnings},
        preview::{self, Preview},
        stand_down::MainLease,
    },
    history::keeper::Keeper,
    k8s::{self, Connection, Elector, EventPoster, Events, NodeCache, NodeWriter},
    load_balancer::services,
    metrics::METRICS,
    model::{
        census::{Census, Concern},
        controller::Controller,
        ids::Region,
        leader::Leader,
        quota::Quota,
        scope::Scope,
        time,
    },
    outside::Outside,
    plan::lease::Election,
    runtime::authority::Authority,
    serve, text, timing,
};

/// What a replica has, whether or not it leads.
struct App {
    settings: Arc<Settings>,
    outside: Outside,
    sites: Arc<Sites>,
    kube: kube::Config,
    authority: Arc<Authority>,
    nodes: Arc<NodeCache>,
    /// What this replica says about itself on its Lease.
    leader: Arc<Mutex<Leader>>,
    /// The keeper of the history. It is `None` if this install keeps none.
    history: Option<Keeper>,
}

/// Runs one replica until `stop` ends, or until the Lease is lost. Must be called within a `LocalSet`.
pub async fn run(settings: Settings, outside: Outside, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let mut stop = pin!(async {
        stop.await;
        info!("stopping");
    });
    let mut tasks = JoinSet::new();
    let app = tokio::select! {
        biased;
        app = App::start(settings, outside, &mut tasks) => app?,
        () = &mut stop => return Ok(()),
    };
    let mut elector = app.settings.election.clone().map(|election| app.elector(election));
    let freshness = &app.nodes.freshness;
    let mut leading = None;
    let work = async {
        freshness.until_current().await;
        let Some(elector) = &mut elector else { return End::Failed(app.lead(leading.insert(app.context())).await) };
        let until = elector.acquire(freshness).await;
        // A standby's watch may have gone silent unnoticed, while its predecessor went on working.
        freshness.want_listing();
        tokio::select! {
            biased;
            error = elector.hold(until) => End::LeaseLost(error),
            error = app.lead(leading.insert(app.context())) => End::Failed(error),
        }
    };
    let end = tokio::select! {
        biased;
        () = &mut stop => End::Stopped,
        error = first_to_end(&mut tasks) => End::Failed(error),
        end = work => end,
    };
    let outcome = match end {
        End::LeaseLost(error) => return Err(error),
        End::Failed(error) => Err(error),
        End::Stopped => Ok(()),
    };
    if let Some((history, context)) = app.history.as_ref().zip(leading) {
        history.finish(&context).await;
    }
    // Dropping `work` has stopped the controllers, so the Lease can go.
    if let Some(elector) = &mut elector {
        elector.release().await;
    }
    outcome
}

/// Runs the controllers as a dry run, until they have planned everything. Must be called within a `LocalSet`.
pub async fn preview(settings: Settings, outside: Outside) -> anyhow::Result<Preview> {
    let mut tasks = JoinSet::new();
    let app = App::start(settings, outside, &mut tasks).await?;
    let Authority::Preview(collected) = &*app.authority else { bail!("internal error: this is no preview") };
    let freshness = &app.nodes.freshness;
    tokio::select! {
        biased;
        () = freshness.until_current() => {}
        () = freshness.until_lost_for(timing::API_DEADLINE) => {
            bail!("cannot follow Nodes; the warnings above say why")
        }
    }
    let context = app.context();
    tokio::select! {
        biased;
        preview = preview::run(&context, collected) => Ok(preview),
        error = app.lead(&context) => Err(error),
    }
}

/// Why the work has ended.
enum End {
    Stopped,
    LeaseLost(anyhow::Error),
    Failed(anyhow::Error),
}

/// Waits for a task to end, which none of ours does by itself. A restart is then better than running on without it.
async fn first_to_end(tasks: &mut JoinSet<()>) -> anyhow::Error {
    match tasks.join_next().await {
        Some(Err(error)) => anyhow!("internal error: {error}"),
        _ => anyhow!("internal error: a task ended"),
    }
}

impl App {
    /// Starts what every replica runs: the Node watch and the HTTPS server.
    async fn start(settings: Settings, outside: Outside, tasks: &mut JoinSet<()>) -> anyhow::Result<Self> {
        log_settings(&settings);
        let authority = Arc::new(match &settings.election {
            Some(_) => Authority::Leased(None.into()),
            None if settings.once => Authority::Preview(Mutex::default()),
            None if settings.dry_run => Authority::dry_run(),
            None => Authority::Sole,
        });
        let sites = Arc::new(aws::discover(&settings, &outside.aws, authority.clone()).await?);
        for site in sites.all() {
            for (name, setting) in site.location.summary(&settings) {
                site.span().in_scope(|| info!("{name}: {}, from {}", setting.value, setting.source));
            }
        }
        let kube = if settings.dry_run {
            k8s::for_tool(&settings.api_server, None)?
        } else {
            k8s::for_controller(settings.api_server.kubeconfig.as_deref(), settings.api_server.master.as_deref())?
        };
        Connection::with_clients_from(outside.api_server.clone(), kube.clone()).ready().await?;
        let scope = Scope {
            regions: sites.regions(),
            selector: settings.nodes.selector.clone(),
            tag_labels: settings.nodes.tag_labels.clone(),
            ..Scope::default()
        };
        let nodes = Arc::new(NodeCache::new(scope));
        if let Some(serving) = &settings.serving {
            let status = serve::ServerState {
                nodes: nodes.clone(),
                authority: authority.clone(),
                allowlist: settings.topology.policy.allowlist.clone(),
            };
            tasks.spawn_local(serve::bind(serving, status).await?);
        }
        let leader = Arc::new(Mutex::new(introduction(&settings, &sites)));
        let history = settings.keeps_history().then(|| {
            let connection = Connection::with_clients_from(outside.api_server.clone(), kube.clone());
            Keeper::new(&nodes, connection, authority.clone(), settings.namespace.clone())
        });
        let app = Self { settings: Arc::new(settings), outside, sites, kube, authority, nodes, leader, history };
        for &controller in &app.settings.controllers {
            METRICS.show_running(controller, false);
        }
        METRICS.dry_run.set(app.settings.dry_run.into());
        let connection = app.connect();
        let nodes = app.nodes.clone();
        tasks.spawn_local(async move { k8s::follow(&connection, &*nodes).await });
        tasks.spawn_local(warn_of_ignored_nodes(app.nodes.clone(), app.sites.regions()));
        if app.settings.controllers.contains(&Controller::CloudNode) && app.settings.balancers.is_none() {
            tokio::task::spawn_local(warn_of_load_balancers(app.connect()));
        }
        Ok(app)
    }

    fn connect(&self) -> Connection {
        Connection::with_clients_from(self.outside.api_server.clone(), self.kube.clone())
    }

    fn context(&self) -> Arc<Context> {
        Arc::new(Context::new(self.settings.clone(), self.nodes.clone(), self.sites.clone(), self.leader.clone()))
    }

    fn elector(&self, election: Election) -> Elector {
        Elector::new(self.connect(), election, &self.outside.hostname, self.leader.clone(), self.authority.clone())
    }

    /// Runs the controllers until this future is dropped, or they cannot go on.
    async fn lead(&self, context: &Arc<Context>) -> anyhow::Error {
        for &controller in &self.settings.controllers {
            context.show_running(controller, true);
        }
        let main_lease = MainLease::read_first(context, self.connect()).await;
        let mut tasks = JoinSet::new();
        for &controller in &self.settings.controllers {
            let span = info_span!("controller", id = %controller.alias());
            let (writer, write_events) = self.writer(controller);
            let (context, reader) = (context.clone(), self.connect());
            tasks.spawn_local(write_events.instrument(span.clone()));
            tasks.spawn_local(
                async move { controllers::run(controller, &context, &writer, &reader).await }.instrument(span),
            );
        }
        if self.settings.warns_pods() {
            let span = info_span!("controller", id = %Controller::Health.alias());
            let (context, poster) = (context.clone(), self.pod_warning_poster());
            tasks.spawn_local(async move { pod_warnings::run(&context, &poster).await }.instrument(span));
        }
        let answering = context.clone();
        tasks.spawn_local(async move { answering.answer_questions().await });
        let chores = async {
            let (connection, (writer, _)) = (self.connect(), self.writer(Controller::Health));
            let follow_main_lease = OptionFuture::from(main_lease.map(MainLease::follow));
            let keep_history = OptionFuture::from(self.history.as_ref().map(|history| history.lead(context)));
            tokio::join!(follow_main_lease, keep_history, left_marks::remove(context, &connection, &writer));
            std::future::pending().await
        };
        tokio::select! {
            biased;
            error = first_to_end(&mut tasks) => error,
            error = chores => error,
            () = self.nodes.freshness.until_lost_for(timing::MAX_TIME_WITHOUT_NODES) => {
                let time = time::brief(timing::MAX_TIME_WITHOUT_NODES);
                anyhow!("cannot follow Nodes for {time}; the warnings above say why")
            }
        }
    }

    /// Makes a connection with the controller's identity, and with a rate limit that no other connection shares.
    fn connect_as(&self, controller: Controller, quota: Option<Quota>) -> Arc<Connection> {
        let mut connection = self.connect();
        if let Some(quota) = quota {
            connection = connection.limited_to(quota);
        }
        if self.settings.api_server.uses_service_accounts {
            connection = connection.acting_as(controller.descriptor().service_account, Arc::new(self.connect()));
        }
        Arc::new(connection)
    }

    /// The poster of the warnings on pods. They keep to their own slow pace, or to `--kube-api-qps` if that is slower
    /// still.
    fn pod_warning_poster(&self) -> EventPoster {
        let slower = self.settings.api_server.quota.filter(|quota| quota.per_second < pod_warnings::QUOTA.per_second);
        EventPoster {
            component: Controller::Health.event_source().into(),
            connection: self.connect_as(Controller::Health, slower.or(Some(pod_warnings::QUOTA))),
            authority: self.authority.clone(),
        }
    }

    /// The controller's means of writing, and the future that posts its events.
    fn writer(&self, controller: Controller) -> (NodeWriter, impl Future<Output = ()> + use<>) {
        let connection = self.connect_as(controller, self.settings.api_server.quota);
        let (events, write_events) =
            Events::new(controller.event_source().into(), connection.clone(), self.authority.clone());
        (NodeWriter { connection, cache: self.nodes.clone(), authority: self.authority.clone(), events }, write_events)
    }
}

/// What this replica says about itself on its Lease.
fn introduction(settings: &Settings, sites: &Sites) -> Leader {
    Leader {
        controllers: settings.controllers.iter().map(|controller| controller.alias().into()).collect(),
        sites: sites.all().map(|site| (site.location.name.clone(), site.location.region.value.clone())).collect(),
        node_selector: settings.nodes.selector.text().into(),
        ..Leader::default()
    }
}

fn log_settings(settings: &Settings) {
    let controllers = text::list(settings.controllers.iter().map(|controller| controller.name()));
    info!(version = crate::VERSION, controllers, dry_run = settings.dry_run, "starting");
    for warning in &settings.cloud.warnings {
        warn!("{warning}");
    }
    if let Some(warning) = aws::allowlist_warning(&settings.topology.policy.allowlist) {
        warn!("{warning}");
    }
    for remark in settings.cloud.remarks.iter().map(String::as_str).chain(settings.remarks.iter().copied()) {
        info!("{remark}");
    }
}

async fn warn_of_ignored_nodes(nodes: Arc<NodeCache>, regions: BTreeSet<Region>) {
    let mut logged = None;
    loop {
        nodes.freshness.until_current().await;
        let concern = Census::of(nodes.all().iter().map(|node| &**node)).concern(&regions);
        if concern != logged
            && let Some(Concern { cause, remedy, .. }) = &concern
        {
            warn!(remedy, "{cause}");
        }
        logged = concern;
        tokio::time::sleep(timing::CENSUS_PERIOD).await;
    }
}

async fn warn_of_load_balancers(connection: Connection) {
    match services::list_served(&connection).await.as_deref() {
        Ok([]) => {}
        Ok(services @ [first, ..]) => {
            let remedy = "Unless another controller serves them, add it to --controllers.";
            let cause = "service-lb-controller is off, so Services of type LoadBalancer get nothing";
            warn!(count = services.len(), %first, remedy, "{cause}");
        }
        Err(error) => debug!(%error, "cannot check for Services of type LoadBalancer"),
    }
}
