//! The listings of faults and scheduled events. Each is filtered to what is wrong, so that its cost does not depend on
//! the size of the fleet. EC2 combines filters with "and", which is why each check takes a listing of its own.

use std::collections::HashMap;

use aws_sdk_ec2::types as sdk;
use aws_smithy_types::DateTime;

use super::{Ec2, convert, filter};
use crate::{
    aws::paging::Page,
    model::{
        action::Action,
        aws_error::AwsError,
        health::{Check, Maintenance, Verdict, Verdicts},
        ids::InstanceId,
    },
};

/// The values of a status that does not pass.
const NOT_PASSING: [&str; 2] = ["impaired", "insufficient-data"];

impl Ec2 {
    pub async fn verdicts(&self, check: Check) -> Result<Verdicts, AwsError> {
        let name = match check {
            Check::System => "system-status.status",
            Check::Instance => "instance-status.status",
            Check::Storage => "attached-ebs-status.status",
            Check::Accelerator => "performance-status.status",
            Check::Interconnect => return self.interconnect_verdicts().await,
        };
        let statuses = self.statuses(filter(name, NOT_PASSING)).await?;
        Ok(statuses
            .iter()
            .filter_map(|status| Some((status.instance_id()?.to_owned(), verdict(status, check)?)))
            .collect())
    }

    /// The earliest event of each instance that has one.
    pub async fn maintenance(&self) -> Result<HashMap<InstanceId, Maintenance>, AwsError> {
        let statuses = self.statuses(filter("event.code", sdk::EventCode::values())).await?;
        let earliest = |status: &sdk::InstanceStatus| {
            let events = status.events().iter().filter_map(maintenance);
            Some((status.instance_id()?.into(), events.min_by(|a, b| (a.start, &a.id).cmp(&(b.start, &b.id)))?))
        };
        Ok(statuses.iter().filter_map(earliest).collect())
    }

    async fn statuses(&self, filter: sdk::Filter) -> Result<Vec<sdk::InstanceStatus>, AwsError> {
        // A stopped instance keeps its events.
        let request = self.sdk.describe_instance_status().filters(filter).include_all_instances(true).max_results(1000);
        let list = async |token, managed| {
            let request = request.clone().set_include_managed_resources(managed);
            let page = async |token, cursor| {
                let reply = self.caller.call(token, request.clone().set_next_token(cursor).send()).await?;
                Ok(Page::new(reply.instance_statuses.unwrap_or_default(), reply.next_token.as_deref()))
            };
            self.caller.pages(token, page).await
        };
        self.with_managed_instances(self.caller.token(Action::DescribeInstanceStatus).await, list).await
    }

    async fn interconnect_verdicts(&self) -> Result<Verdicts, AwsError> {
        let request = self
            .sdk
            .describe_capacity_block_status()
            .filters(filter("interconnect-status", NOT_PASSING))
            .max_results(1000);
        let entry = |block: &sdk::CapacityBlockStatus| {
            Some((
                block.capacity_block_id()?.to_owned(),
                verdict_of(block.interconnect_status()?.as_str(), None, None)?,
            ))
        };
        let page = async |token, cursor| {
            let reply = self.caller.call(token, request.clone().set_next_token(cursor).send()).await?;
            Ok(Page::new(reply.capacity_block_statuses().iter().filter_map(entry), reply.next_token()))
        };
        let token = self.caller.token(Action::DescribeCapacityBlockStatus).await;
        Ok(self.caller.pages(token, page).await?.into_iter().collect())
    }
}

/// Each check has a shape of its own.
fn verdict(status: &sdk::InstanceStatus, check: Check) -> Option<Verdict> {
    let of_summary = |summary: &sdk::InstanceStatusSummary| {
        let since = summary.details().iter().find_map(|detail| detail.impaired_since());
        verdict_of(summary.status()?.as_str(), since, None)
    };
    match check {
        Check::System => of_summary(status.system_status()?),
        Check::Instance => of_summary(status.instance_status()?),
        Check::Storage => {
            let summary = status.attached_ebs_status()?;
            verdict_of(
                summary.status()?.as_str(),
                summary.details().iter().find_map(|detail| detail.impaired_since()),
                None,
            )
        }
        Check::Accelerator => {
            let summary = status.performance_status()?;
            verdict_of(summary.status()?.as_str(), summary.impaired_since(), summary.remediation())
        }
        Check::Interconnect => None,
    }
}

fn verdict_of(status: &str, since: Option<&DateTime>, remedy: Option<&str>) -> Option<Verdict> {
    match status {
        "impaired" => Some(Verdict::Impaired {
            since: convert::time(since),
            remedy: remedy.filter(|remedy| !remedy.is_empty()).map(convert::prose),
        }),
        "insufficient-data" => Some(Verdict::Undecided),
        _ => None,
    }
}

fn maintenance(event: &sdk::InstanceStatusEvent) -> Option<Maintenance> {
    if Maintenance::is_over(event.description().unwrap_or_default()) {
        return None;
    }
    Some(Maintenance {
        id: convert::prose(event.instance_event_id().unwrap_or("no ID")),
        code: convert::prose(event.code()?.as_str()),
        start: convert::time(event.not_before())?,
        end: convert::time(event.not_after()),
    })
}
