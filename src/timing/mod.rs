//! Every fixed timing, with its reason. Those that an operator can set are flags.

mod backoff;

use std::time::Duration;

pub use backoff::Backoff;

// ---- Nodes

/// How long a Node that is not gated waits, so that labels which are nearly there can go out with its untaint. The
/// manual promises two seconds, writes included.
pub const UNGATED_WAIT: Duration = Duration::from_millis(1500);
/// How long trouble that usually passes goes unreported. A healthy scale-up meets some throttled calls, and many
/// instances that EC2 does not list yet. Reporting each would triple its writes.
pub const REPORT_AFTER: Duration = Duration::from_secs(5);
/// The longest time between two questions about a waiting Node, which bounds how late it learns of good news.
pub const MAX_RETRY_PERIOD: Duration = Duration::from_secs(16);
/// How long after a Node goes into service or restarts an empty answer may only mean that EC2 is catching up.
pub const CATCH_UP_TIME: Duration = Duration::from_mins(2);
/// The shortest time between a Node's topology questions during [`CATCH_UP_TIME`], so that they leave the quota to
/// waiting Nodes.
pub const MIN_RECHECK: Duration = Duration::from_secs(4);
/// How long an instance may go unlisted before that is worth an event. EC2 can take minutes to list a new one.
pub const NEW_INSTANCE_LAG: Duration = Duration::from_mins(5);
/// How long a match by the whole name waits for the region's other sites, one of which could have that name too. A
/// site that hangs must not hold the Node for longer.
pub const WHOLE_NAME_WAIT: Duration = Duration::from_secs(2);
/// How often the missing instance of a Ready Node is looked up, so that the grace period is measured to the minute.
pub const ABSENCE_RECHECK: Duration = Duration::from_mins(1);
/// How old a heartbeat may be for its kubelet to count as reporting. A kubelet posts its status every five minutes even
/// if nothing has changed, so this allows for one lost heartbeat.
pub const HEARTBEAT_LIMIT: Duration = Duration::from_mins(10);
/// When `doctor` calls an uninitialized Node stuck. 20,000 Nodes pass the gate sooner at the default quota.
pub const STUCK_AFTER: Duration = Duration::from_mins(5);

// ---- Health and capacity

/// How long a check must have failed before its Node is tainted. EC2 checks once a minute, and a reboot fails one.
pub const FAULT_BEFORE_TAINT: Duration = Duration::from_mins(2);
/// How often the places under the taint limit are handed out. It takes a look at every Node.
pub const TAINT_PERIOD: Duration = Duration::from_secs(5);
/// How long after the start of a poll the places are handed out, so that the answers of all its listings are ranked
/// together.
pub const RANKING_DELAY: Duration = Duration::from_millis(500);
/// How long a new Node waits for the end of its Capacity Block, or for a place under the taint limit.
pub const MAX_WAIT_FOR_MARKS: Duration = Duration::from_secs(10);
/// How long a place stays taken for a taint that may still be on its way. It outlasts [`API_DEADLINE`].
pub const TAINT_PENDING_TIME: Duration = Duration::from_secs(15);
/// The time from the first Node of a Capacity Block to the poll for its date, so that several new blocks share one
/// poll.
pub const NEW_BLOCK_DELAY: Duration = Duration::from_millis(500);
/// The pauses between tries to remove the marks that an earlier leader's health controller has left.
pub const LEFT_MARKS_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_mins(5) };
/// How long before a Capacity Block's end EC2 begins to terminate its instances, as AWS documents it.
pub const BLOCK_TERMINATION_LEAD: Duration = Duration::from_mins(30);
/// How long before its Capacity Block's end EC2 begins to terminate an UltraServer, as AWS documents it.
pub const ULTRASERVER_TERMINATION_LEAD: Duration = Duration::from_hours(1);

// ---- Pods and the history

/// How long before a Node's date its pods are warned.
pub const END_WARNING_LEAD: Duration = Duration::from_hours(24);
/// How often all Nodes are looked over for warnings that are due. A fault waits no longer behind a block that ends.
pub const WARNING_ROUND: Duration = Duration::from_secs(5);
/// How often the pods of a Node at risk are listed again, to warn those that have started since.
pub const NEW_POD_CHECK_PERIOD: Duration = Duration::from_mins(30);
/// The pauses before a Node whose pods could not all be warned is tried again.
pub const WARNING_BACKOFF: Backoff = Backoff { first: WARNING_ROUND, max: Duration::from_mins(5) };
/// The pauses between tries to write a pod's annotations. A job may be waiting for them.
pub const POD_INFO_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_mins(1) };
/// The least time between two writes of the history, each of which is up to 512 KiB for etcd to keep.
pub const HISTORY_PERIOD: Duration = Duration::from_mins(1);
/// The pauses between tries to write the history.
pub const HISTORY_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: HISTORY_PERIOD };
/// How long a leader that is stopping tries to write the history. Its successor waits for the Lease meanwhile.
pub const HISTORY_LAST_WRITE: Duration = Duration::from_secs(2);

// ---- Pod CIDRs, routes and tags

/// How often a Node that found no free pod CIDR looks again. Nothing tells it when another Node's is released.
pub const POD_CIDR_RETRY: Duration = Duration::from_secs(2);
/// How long a new allocator tries to supersede its predecessor's writes. It is longer than [`API_DEADLINE`], after
/// which the API server drops them anyway.
pub const MAX_ALLOCATOR_HANDOVER: Duration = Duration::from_secs(15);
/// The pause between an allocator's tries to supersede its predecessor's writes. It is short, because no Node gets a
/// pod CIDR meanwhile.
pub const ALLOCATOR_HANDOVER_RETRY: Duration = Duration::from_millis(250);
/// A Node with a pod CIDR that has been Ready for this long without a route shows that the cluster needs none.
pub const ROUTELESS_TIME: Duration = Duration::from_hours(1);
/// How old the description of a running instance may be for its routes. Its interface hardly ever changes.
pub const RUNNING_INSTANCE_AGE: Duration = Duration::from_mins(5);
/// How old an answer may be, for routes, about an instance that is not running. Its Node needs routes as soon as it is.
pub const IDLE_INSTANCE_AGE: Duration = Duration::from_secs(10);
/// How old a listing may be for a route to be deleted by it. Somebody may have replaced the route since.
pub const MAX_ROUTE_LISTING_AGE: Duration = Duration::from_secs(30);
/// For how long we go by our own change of a route, since EC2's listings lag behind.
pub const ROUTE_LISTING_LAG: Duration = Duration::from_secs(5);
/// How long we believe that an instance which is no Node has our cluster's tag. Its route is deleted on that belief.
pub const MEMBERSHIP_PERIOD: Duration = Duration::from_mins(5);
/// How often an instance that has no room for more tags is tried again. Only a person can make room.
pub const TAG_LIMIT_RETRY: Duration = Duration::from_mins(5);
/// How long untagging is tried. By then the instance of a deleted Node is most likely gone too.
pub const UNTAG_LIMIT: Duration = Duration::from_hours(1);

// ---- Load balancers

/// The pauses after a Service's sync has failed, as in the Go CCM. An edit of the Service does not wait for them.
pub const SERVICE_BACKOFF: Backoff = Backoff { first: Duration::from_secs(5), max: Duration::from_mins(5) };
/// The pauses between tries of a cleanup, which holds up a deletion. A deleted load balancer can keep its groups in use
/// for minutes.
pub const CLEANUP_BACKOFF: Backoff = Backoff { first: Duration::from_secs(5), max: Duration::from_secs(30) };
/// The pauses for work that has not failed, but waits for something that takes seconds.
pub const WAITING_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(2) };
/// How old a listing may be for a sync to start from it, however long that has waited for a worker.
pub const MAX_LISTING_AGE: Duration = Duration::from_secs(30);
/// How old a listing may be for a retry or a sweep. All that come within this time share one.
pub const SHARED_LISTING_AGE: Duration = Duration::from_secs(5);
/// How old a listing may be for a rule to be revoked by it. It allows for a slow listing, and a wait for the group's
/// turn.
pub const MAX_EVIDENCE_AGE: Duration = Duration::from_mins(2);
/// How often every load balancer is read again. The manual promises a repair within ten minutes.
pub const BALANCER_CHECK_PERIOD: Duration = Duration::from_mins(9);
/// The least time between two checks of the load balancers, so that a long scale-up does not list the VPC's groups for
/// each Node.
pub const MIN_BALANCER_CHECK_GAP: Duration = Duration::from_secs(10);
/// The pause before a sweep of the rules, so that the reconciles of many Services share one. It is shorter than
/// [`PREVIEW_QUIET`].
pub const SWEEP_DEBOUNCE: Duration = Duration::from_secs(1);
/// How long the first syncs wait for the Nodes' instances, so that each load balancer gets its targets in one go.
pub const MAX_WAIT_FOR_HOSTS: Duration = Duration::from_secs(10);
/// How long work may wait before it is reported, and retried like a failure.
pub const MAX_QUIET_WAIT: Duration = Duration::from_secs(30);

// ---- The loops

/// The pauses between tries of a write to Kubernetes, from its second failure on. The first failure is usually a
/// conflict, and is retried at once.
pub const WRITE_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(15) };
/// The pauses between tries of one change in AWS. A change that keeps failing usually waits for a person, who should
/// see the result in a minute.
pub const CHANGE_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_mins(1) };
/// The pause between a failed retry of a change and the next retry of its action, so that many failing changes cannot
/// drain a quota.
pub const CHANGE_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The pause before the route tables are read again after a failure or a change. Several changes then share one
/// reading.
pub const SYNC_RETRY: Duration = Duration::from_secs(2);
/// The pause before a pass of a sync loop, so that a burst of changes in the cluster shares one.
pub const SYNC_DEBOUNCE: Duration = Duration::from_millis(100);
/// How often the work queue's gauges are set while a write hangs, so that a scrape sees the hang.
pub const GAUGE_PERIOD: Duration = Duration::from_millis(500);
/// How often EC2's answers about Nodes that are gone are dropped. Until then they only cost memory.
pub const SWEEP_PERIOD: Duration = Duration::from_secs(10);
/// How often all Nodes are looked over, to warn of ignored ones and to sum up a long scale-up.
pub const CENSUS_PERIOD: Duration = Duration::from_secs(10);
/// How long a dry run remembers a change that it has logged. It outlasts the periods at which changes are planned.
pub const DRY_RUN_MEMORY: Duration = Duration::from_hours(1);

// ---- Calls to AWS

/// How long the whole chain of credential providers may take. The SDK would derive 6.2 s from our lack of retries,
/// which a slow STS outlasts.
pub const CREDENTIALS_DEADLINE: Duration = Duration::from_secs(20);
/// How long AWS's reply may take. It counts from when the request is signed, so that slow credentials take nothing from
/// it.
pub const REPLY_DEADLINE: Duration = Duration::from_secs(15);
/// How long the credentials and the reply may take together. Only a call that queued behind other calls' attempts to
/// get credentials can outlast it.
pub const CALL_DEADLINE: Duration = CREDENTIALS_DEADLINE.saturating_add(REPLY_DEADLINE);
/// The pauses for a failing action, or a failing batch. The limit is low, so that blocked Nodes go into service soon
/// after the cause is gone.
pub const CALL_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(8) };
/// How often a wait for a token looks at the pacer again. A call in flight may succeed, and end a long backoff.
pub const TOKEN_RECHECK: Duration = Duration::from_millis(250);
/// How long questions collect for the next call while one is out, at most. That call may never return.
pub const MAX_COLLECTING: Duration = Duration::from_secs(1);
/// How long an action must go without an error before the log says that it works again. It outlasts
/// [`CHANGE_BACKOFF`], so that one request which keeps failing is logged once.
pub const RECOVERY_TIME: Duration = Duration::from_secs(90);
/// How long to leave out a parameter that EC2 has rejected. A region can come to take it.
pub const REJECTED_PARAMETER_MEMORY: Duration = Duration::from_hours(1);
/// How long we go by what EC2 has shown about the size of its pages. It covers one large scale-up.
pub const PAGING_MEMORY: Duration = Duration::from_mins(10);
/// How long a new leader leaves the first call of a scarce action to the Nodes that wait. They need their instances
/// looked up first, and a routine check that took the token meanwhile would cost them a whole interval.
pub const FIRST_ROUTINE_CALL: Duration = Duration::from_secs(1);
/// The longest time between two calls for routine checks, however small a quota is set.
pub const MAX_ROUTINE_GAP: Duration = Duration::from_hours(24);
/// How long after a topology listing that did not pay the next may be tried. Each try costs two calls.
pub const LISTING_COOLDOWN: Duration = Duration::from_mins(1);
/// A topology listing that has paused for longer is begun again: its pages lack the instances launched since.
pub const LISTING_RESUME_LIMIT: Duration = Duration::from_secs(10);
/// How long the metadata service may take. It answers in milliseconds or, past its hop limit, never.
pub const METADATA_DEADLINE: Duration = Duration::from_secs(3);
/// The pause between tries to find this machine's own instance, which may be too new for EC2 to list.
pub const OWN_INSTANCE_RETRY: Duration = Duration::from_secs(1);

// ---- The API server

/// The pauses between questions whether a right that RBAC has denied has been granted since.
pub const RIGHTS_BACKOFF: Backoff = Backoff { first: Duration::from_secs(30), max: Duration::from_mins(5) };
/// How long a request about one object may take. The server gets the limit too, so that a write which we gave up on
/// does not land later.
pub const API_DEADLINE: Duration = Duration::from_secs(10);
/// How long a page of a listing may take. A busy server needs longer for that than for one object.
pub const API_PAGE_DEADLINE: Duration = Duration::from_secs(20);
/// The pause after a 429 that names no time. It is what the API server usually names.
pub const MIN_API_PAUSE: Duration = Duration::from_secs(1);
/// The longest pause that we make when asked to. The API server asks for pauses of seconds. Whatever asks for hours
/// must not stop us for that long.
pub const MAX_API_PAUSE: Duration = Duration::from_mins(1);
/// After how long we ask the server to end each watch, because nothing else tells a quiet watch from a dead one.
pub const WATCH_LENGTH: Duration = Duration::from_secs(35);
/// When a watch counts as dead, since the server should have ended it after [`WATCH_LENGTH`].
pub const WATCH_DEADLINE: Duration = Duration::from_secs(40);
/// The pauses after a watch or a listing has failed. The limit is low, because no controller works meanwhile.
pub const WATCH_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(5) };
/// How long a leader may be unable to see Nodes before it makes way. It does nothing meanwhile, and keeps others from
/// doing anything.
pub const MAX_TIME_WITHOUT_NODES: Duration = Duration::from_mins(2);
/// The least time that a request for the Lease gets, as in a Go replica.
pub const MIN_LEASE_DEADLINE: Duration = Duration::from_secs(1);
/// How often a labeler or health install reads the main Lease. It is how often that Lease is renewed by default.
pub const MAIN_LEASE_PERIOD: Duration = Duration::from_secs(2);
/// How long the main Lease may go without a holder before such an install resumes. A clean failover is shorter.
pub const MAIN_LEASE_HANDOVER: Duration = Duration::from_secs(5);
/// An event that still holds after this long is recorded again. The API server keeps one for an hour by default.
pub const EVENT_RENEWAL: Duration = Duration::from_mins(30);
/// How often at least an object with an event that holds is planned, so that the event's renewal comes in time.
pub const EVENT_CHECK_PERIOD: Duration = Duration::from_mins(10);
/// The pauses between tries to post one event. Nothing waits for an event, so the limit is high.
pub const EVENT_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_mins(2) };
/// The pause after any failure to post an event, so that an outage is not met with the whole queue at once.
pub const EVENT_PAUSE: Duration = Duration::from_millis(100);
/// The lifetime of the tokens that we request for the controllers' ServiceAccounts. It is the API server's default.
pub const SERVICE_ACCOUNT_TOKEN_LIFETIME: Duration = Duration::from_hours(1);
/// How often token and certificate files are read again. They are replaced long before they expire.
pub const FILE_RELOAD_PERIOD: Duration = Duration::from_mins(1);
/// The least time for which a token or a certificate is used. This keeps an exec plugin from running for every request
/// while what it gives is refused, or has expired already.
pub const MIN_LOGIN_LIFETIME: Duration = Duration::from_secs(1);

// ---- The commands

/// How long a preview waits for further changes. It outlasts [`UNGATED_WAIT`].
pub const PREVIEW_QUIET: Duration = Duration::from_secs(2);
/// How soon a preview looks for a missing instance again, since a first miss never counts. It is shorter than
/// [`PREVIEW_QUIET`].
pub const PREVIEW_MONITOR_PERIOD: Duration = Duration::from_secs(1);
/// A preview ends after this long, plus [`PREVIEW_TIME_PER_NODE`] for each Node, even if it is incomplete.
pub const PREVIEW_TIME: Duration = Duration::from_mins(1);
/// What each Node adds to a preview's time limit. It is twice what a Node's topology takes at the default quota.
pub const PREVIEW_TIME_PER_NODE: Duration = Duration::from_millis(20);
/// How often a preview looks for further changes.
pub const PREVIEW_TICK: Duration = Duration::from_millis(100);
/// How long `doctor` looks up the Ready Nodes, at most. At EC2's quota that is enough for over 100,000.
pub const DOCTOR_LOOKUP_TIME: Duration = Duration::from_mins(2);
/// How often `topology --watch` draws, at most.
pub const REDRAW_PERIOD: Duration = Duration::from_secs(1);
/// How often `topology --watch` lists all pods, which is heavy in a large cluster.
pub const WATCHED_PODS_PERIOD: Duration = Duration::from_secs(30);
/// How long a job is taken to run if the user has not said. A Node that ends sooner is no place to start one.
pub const SHORTEST_JOB: Duration = Duration::from_hours(1);
/// How long before the end of a Capacity Block `explain` counts that as something to act on.
pub const BLOCK_END_NOTICE: Duration = Duration::from_hours(72);

// ---- Our own HTTPS server

/// How long a client may take for its handshake, and again for the head of its request, so that an idle client holds no
/// connection.
pub const CLIENT_DEADLINE: Duration = Duration::from_secs(10);
/// The pause after a connection could not be accepted, usually for lack of file descriptors. Trying at once would spin.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
