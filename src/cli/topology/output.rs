//! From what was read to what is printed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::{Format, Options};
use crate::{
    cli::{
        read::JobPods,
        render::{omissions, svg, tree},
    },
    fleet::{
        availability::{Availability, Needs},
        exports::{
            self,
            affinity::{self, AffinityScope},
            objects, slurm,
        },
        fit::{self, Fit},
        job::Job,
        member::{Member, Occupancy},
        tree::{Fleet, Totals},
        usage::Usages,
    },
    model::{ids::NodeName, node::Node},
    text::{self, count},
};

/// The selected Nodes, and the fit or the job among them.
pub struct View<'a> {
    options: &'a Options,
    needs: Needs,
    now: Timestamp,
    fleet: Fleet,
    fit: Option<Fit>,
    job: Option<Job>,
    /// The message to print if the filters match no Node.
    no_match: Option<String>,
}

#[derive(Serialize)]
struct JsonReport<'a> {
    #[serde(flatten)]
    fleet: &'a Fleet,
    fit: Option<&'a Fit>,
    job: Option<&'a Job>,
}

impl<'a> View<'a> {
    pub fn new(options: &'a Options, all: Vec<Node>, usages: &Usages, job: Option<&JobPods>, now: Timestamp) -> Self {
        let (nodes, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|node| options.selects(node));
        let needs = options.needs(now);
        let availability = Availability::new(&nodes, usages, &needs);
        let mut fleet = Fleet::new(&nodes, &availability, &options.cluster.topology_instance_types);
        let job = job.map(|JobPods { pods, usages }| Job::new(pods, usages, &fleet, &nodes, &availability));
        if let Some(job) = &job {
            let hosts: BTreeSet<&NodeName> = job.hosts.iter().map(|host| &host.name).collect();
            fleet = fleet.only(|member| hosts.contains(&member.name));
        }
        let is_unmatched =
            !others.is_empty() && nodes.iter().all(|node| node.is_uninitialized() && node.instance_type().is_none());
        Self {
            fit: options.fit_request().and_then(|request| fit::best(&fleet, request)),
            no_match: is_unmatched.then(|| omissions::no_match(&others)),
            options,
            needs,
            now,
            fleet,
            job,
        }
    }

    pub fn check_fit(&self) -> anyhow::Result<()> {
        let Some(request) = self.options.fit_request().filter(|_| self.fit.is_none()) else { return Ok(()) };
        let mut wanted = format!("{} of one type", count(request.nodes.get(), "Node"));
        if request.segment.get() > 1 {
            wanted += &format!(", in segments of {}", request.segment);
        }
        if request.spares > 0 {
            wanted += &format!(", with {}", count(request.spares, "spare"));
        }
        let largest = fit::largest(&self.fleet, request);
        let largest = largest.map_or("0".into(), |(size, instance_type)| format!("{size} of {instance_type}"));
        if fit::best(&self.fleet, fit::Request { may_spread: true, ..request }).is_some() {
            bail!(
                "no room for {wanted} in one zone and VPC: at most {largest} would fit. \
                 --spread lets a fit cross those, which EFA traffic cannot"
            );
        }
        bail!("no room for {wanted}: at most {largest} would fit")
    }

    pub fn tree(&self) -> String {
        let options = tree::Options {
            nodes: self.options.nodes,
            depth: self.options.depth,
            fit: self.fit.as_ref(),
            job: self.job.as_ref(),
        };
        tree::render(&self.fleet, options, self.now)
    }

    pub fn render(&self) -> anyhow::Result<String> {
        self.check_fit()?;
        let report = JsonReport { fleet: &self.fleet, fit: self.fit.as_ref(), job: self.job.as_ref() };
        Ok(match self.options.output {
            Format::Tree => self.tree(),
            Format::Json => serde_json::to_string_pretty(&report)? + "\n",
            Format::Yaml => serde_saphyr::to_string(&report)?,
            Format::Svg => svg::render(&self.fleet, self.fit.as_ref(), self.now),
            Format::Affinity => serde_saphyr::to_string(&self.pod_spec()?)?,
            Format::Hostfile => self.hostfile()?,
            Format::Slurm => slurm::conf(&self.exported()?),
            Format::SlurmYaml => {
                let fleet = self.exported()?;
                serde_saphyr::to_string(&slurm::yaml(&fleet, &slurm::Servers::of(&fleet, self.options.block_size)))?
            }
            Format::Kueue => {
                serde_saphyr::to_string_multiple(&objects::kueue(&self.exported()?, self.options.split_by))?
            }
            Format::Kai => serde_saphyr::to_string_multiple(&objects::kai(&self.exported()?))?,
            Format::Volcano => serde_saphyr::to_string_multiple(&objects::volcano(&self.exported()?))?,
        })
    }

    fn pod_spec(&self) -> anyhow::Result<serde_json::Value> {
        let fit = self.fit.as_ref().context("-o affinity needs --fit")?;
        let admits = if self.options.segment.is_some() {
            AffinityScope::OnlyItsNodes
        } else {
            AffinityScope::AnyUnderItsSwitches
        };
        Ok(affinity::pod_spec(fit, &self.exported()?, &self.fleet, admits, &self.options.selector, &self.needs))
    }

    /// Writes the hostfile. A fit's has its Nodes in the fit's own order, which keeps each segment together, and has no
    /// spares.
    fn hostfile(&self) -> anyhow::Result<String> {
        if let Some(job) = &self.job {
            return Ok(exports::hostfile(job.hosts.iter().map(|host| (&host.name, host.slots))));
        }
        let exported = self.exported()?;
        let hosts = exported.members().map(|member| (&member.name, member.accelerators));
        let Some(fit) = &self.fit else { return Ok(exports::hostfile(hosts)) };
        let slots: BTreeMap<&NodeName, u32> = hosts.collect();
        Ok(exports::hostfile(fit.nodes.iter().filter_map(|name| Some((name, *slots.get(name)?)))))
    }

    /// The fleet for a scheduler's export. It keeps unavailable Nodes, because the scheduler judges that itself from
    /// day to day.
    fn exported(&self) -> anyhow::Result<Fleet> {
        let chosen: Option<BTreeSet<&NodeName>> =
            self.fit.as_ref().map(|fit| fit.nodes.iter().chain(&fit.spares).collect());
        let exported = self.fleet.only(|member| match &chosen {
            Some(chosen) => chosen.contains(&member.name),
            None => !self.is_left_out_of_hostfile(member),
        });
        ensure!(!exported.zones.is_empty(), "nothing to export: no selected Node has topology labels and is usable");
        Ok(exported)
    }

    fn is_left_out_of_hostfile(&self, member: &Member) -> bool {
        self.options.output == Format::Hostfile && member.state == Occupancy::Unavailable
    }

    /// What the output leaves out or takes for granted.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.no_match.clone());
        if let Some(job) = &self.job {
            let unplaced = job.hosts.len() - self.fleet.totals().nodes;
            if unplaced > 0 {
                notes.push(format!(
                    "The job is also on {} without layers, or outside the filters. A hostfile has those last.",
                    count(unplaced, "Node")
                ));
            }
            if job.pending_pods > 0 {
                notes.push(format!("Left out {} on no Node yet.", count(job.pending_pods, "pod")));
            }
            let faulty: Vec<_> =
                job.hosts.iter().filter_map(|host| Some(format!("{} ({})", host.name, host.fault.as_ref()?))).collect();
            if !faulty.is_empty() {
                notes.push(format!("The job runs on impaired hosts: {}.", text::list(faulty)));
            }
            return notes;
        }

        let reason = |member: &Member| {
            let is_of_other_type = self.fit.as_ref().is_some_and(|fit| fit.instance_type != member.instance_type);
            let is_considered = self.options.fit.is_some() || self.is_left_out_of_hostfile(member);
            if is_of_other_type {
                Some("of another type".into())
            } else if is_considered {
                omissions::why_not_free(member)
            } else if self.options.output == Format::Kueue && member.instance_type.is_empty() {
                Some("with no instance type label".into())
            } else {
                None
            }
        };
        notes.extend(omissions::left_out(&self.fleet, reason));

        let types = Totals::by_type(self.fleet.members());
        match &self.fit {
            _ if types.len() < 2 => {}
            Some(fit) => {
                notes.push(format!("The fit is of {}, which fits best. --type chooses another.", fit.instance_type))
            }
            None if self.options.output == Format::Hostfile => {
                notes.push(format!("The hostfile mixes {}. --type chooses one.", text::list(types.keys())))
            }
            None => {}
        }
        if self.options.output == Format::Hostfile && self.options.fit.is_none() && self.fleet.zones.len() > 1 {
            notes.push("The hostfile spans zones, which EFA traffic cannot cross. --fit keeps to one.".into());
        }
        notes.extend(self.fit.iter().flat_map(|fit| self.notes_on_fit(fit)));
        notes.extend(self.note_on_export());
        notes
    }

    fn notes_on_fit(&self, fit: &Fit) -> Vec<String> {
        let mut notes = Vec::new();
        if fit.is_spread {
            notes.push("The fit crosses zones or VPCs, so its Nodes cannot all reach each other by EFA.".into());
        }
        if !fit.spares.is_empty() {
            notes.push(format!("The spares are {}.", text::list(&fit.spares)));
        }
        let is_interruptible = |chosen: Fleet| chosen.members().any(|member| member.is_interruptible);
        if self.needs.length.is_some() && self.exported().is_ok_and(is_interruptible) {
            notes
                .push("The fit has Spot or interruptible instances, which EC2 can take back in spite of --for.".into());
        }
        notes
    }

    fn note_on_export(&self) -> Option<String> {
        if self.options.output == Format::SlurmYaml {
            let fleet = self.exported().ok()?;
            let servers = slurm::Servers::of(&fleet, self.options.block_size);
            let too_small = text::list(servers.too_small().map(|(name, size)| format!("{name} ({size})")));
            let base = count(servers.base_size, "Node");
            let note =
                format!("UltraServers with fewer than {base} get no block: {too_small}. --block-size changes that.");
            return (!too_small.is_empty()).then_some(note);
        }
        self.options.split_by?;
        let unreserved = self.exported().ok()?.members().filter(|member| member.reservation_id.is_none()).count();
        let nodes = count(unreserved, "Node");
        (unreserved > 0)
            .then(|| format!("A flavor for {nodes} in no reservation also matches the reserved Nodes of its type."))
    }
}
