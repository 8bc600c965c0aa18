//! From what was read to what is printed.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{Format, Options};
use crate::{
    cli::render::{omissions, svg, tree},
    fleet::{
        availability::Needs,
        exports::{self, affinity, objects, slurm},
        fit::{self, Fit},
        job::Job,
        member::{Member, Occupancy},
        tree::{Fleet, Totals},
        usage::Usages,
    },
    model::pod::Pod,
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
    /// Says so if the filters match no Node.
    no_match: Option<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    fleet: &'a Fleet,
    fit: Option<&'a Fit>,
    job: Option<&'a Job>,
}

impl<'a> View<'a> {
    pub fn new(options: &'a Options, all: Vec<Node>, usages: &Usages, pods: Option<&[Pod]>, now: Timestamp) -> Self {
        let (nodes, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|node| options.selects(node));
        let needs = options.needs(now);
        let mut fleet = Fleet::new(&nodes, usages, &options.cluster.topology_instance_types, &needs);
        let job = pods.map(|pods| Job::new(pods, &fleet, &nodes));
        if let Some(job) = &job {
            let hosts: BTreeSet<&NodeName> = job.hosts.iter().map(|host| &host.name).collect();
            fleet = fleet.only(|member| hosts.contains(&member.name));
        }
        let is_unmatched =
            !others.is_empty() && nodes.iter().all(|node| node.is_uninitialized() && node.instance_type().is_none());
        Self {
            fit: options.fit.and_then(|wanted| fit::best(&fleet, wanted.get())),
            no_match: is_unmatched.then(|| omissions::no_match(&others)),
            options,
            needs,
            now,
            fleet,
            job,
        }
    }

    pub fn check_fit(&self) -> anyhow::Result<()> {
        if let (Some(wanted), None) = (self.options.fit, &self.fit) {
            let types = Totals::by_type(self.fleet.members());
            let most =
                types.iter().max_by_key(|(_, totals)| totals.free_nodes).filter(|(_, totals)| totals.free_nodes > 0);
            let most =
                most.map_or("0".into(), |(instance_type, totals)| format!("{} of {instance_type}", totals.free_nodes));
            bail!("no room for {} of one type: at most {most} would fit", count(wanted.get(), "Node"));
        }
        Ok(())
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
        let report = Report { fleet: &self.fleet, fit: self.fit.as_ref(), job: self.job.as_ref() };
        Ok(match self.options.output {
            Format::Tree => self.tree(),
            Format::Json => serde_json::to_string_pretty(&report)? + "\n",
            Format::Yaml => serde_saphyr::to_string(&report)?,
            Format::Svg => svg::render(&self.fleet, self.fit.as_ref(), self.now),
            Format::Affinity => serde_saphyr::to_string(&affinity::pod_spec(
                &self.exported()?,
                &self.fleet,
                &self.options.selector,
                &self.needs,
            ))?,
            Format::Hostfile => match &self.job {
                Some(job) => exports::hostfile(job.hosts.iter().map(|host| (&host.name, host.slots))),
                None => exports::hostfile(self.exported()?.members().map(|member| (&member.name, member.accelerators))),
            },
            Format::Slurm => slurm::conf(&self.exported()?),
            Format::SlurmYaml => serde_saphyr::to_string(&slurm::yaml(&self.exported()?))?,
            Format::Kueue => serde_saphyr::to_string_multiple(&objects::kueue(&self.exported()?))?,
            Format::Kai => serde_saphyr::to_string_multiple(&objects::kai(&self.exported()?))?,
            Format::Volcano => serde_saphyr::to_string_multiple(&objects::volcano(&self.exported()?))?,
        })
    }

    /// A scheduler's export keeps unavailable Nodes, because the scheduler judges that itself from day to day.
    fn exported(&self) -> anyhow::Result<Fleet> {
        let chosen: Option<BTreeSet<&NodeName>> = self.fit.as_ref().map(|fit| fit.nodes.iter().collect());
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
        let mut notes = Vec::new();
        if let Some(no_match) = &self.no_match {
            notes.push(no_match.clone());
        }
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
        if let Some(line) = omissions::left_out(&self.fleet, reason) {
            notes.push(line);
        }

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
        notes
    }
}
