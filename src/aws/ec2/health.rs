//! The listings of faults and scheduled events. Each is filtered to what is wrong, so that its cost does not depend on
//! the size of the fleet. EC2 combines filters with "and", which is why each check takes a listing of its own.

use std::collections::BTreeMap;

use aws_sdk_ec2::types as sdk;
use aws_smithy_types::DateTime;

use super::{Ec2, LARGEST_PAGE, convert, filter};
use crate::{
    aws::paging::Page,
    model::{
        action::Action,
        aws_error::AwsError,
        health::{Check, CheckResult, CheckResults, InstanceStatus, Maintenance},
        ids::InstanceId,
    },
};

/// The values of a status that the listings ask for. They leave out `initializing`, which every new instance has.
const LISTED: [&str; 2] = ["impaired", "insufficient-data"];

impl Ec2 {
    pub async fn check_results(&self, check: Check) -> Result<CheckResults, AwsError> {
        let name = match check {
            Check::System => "system-status.status",
            Check::Instance => "instance-status.status",
            Check::Storage => "attached-ebs-status.status",
            Check::Accelerator => "performance-status.status",
            Check::Interconnect => return self.interconnect_results().await,
        };
        let statuses = self.list_statuses(filter(name, LISTED)).await?;
        let entry = |(id, status): (InstanceId, InstanceStatus)| {
            Some((id.to_string(), status.results.into_iter().nth(check as usize)?))
        };
        Ok(statuses.into_iter().filter_map(entry).collect())
    }

    /// The earliest event of each instance that has one.
    pub async fn maintenance(&self) -> Result<BTreeMap<InstanceId, Maintenance>, AwsError> {
        let statuses = self.list_statuses(filter("event.code", sdk::EventCode::values())).await?;
        Ok(statuses.into_iter().filter_map(|(id, status)| Some((id, status.maintenance?))).collect())
    }

    async fn list_statuses(&self, filter: sdk::Filter) -> Result<Vec<(InstanceId, InstanceStatus)>, AwsError> {
        // A stopped instance keeps its events.
        let request = self.sdk.describe_instance_status().filters(filter).include_all_instances(true);
        let list = async |token, managed| {
            let request = request.clone().set_include_managed_resources(managed);
            let page = async |token, cursor, size| {
                let request = request.clone().set_next_token(cursor).max_results(size);
                let reply = self.caller.read_once(token, request.send()).await?;
                Ok(Page::new(reply.instance_statuses().iter().filter_map(instance_status), reply.next_token()))
            };
            self.caller.sized_pages(token, LARGEST_PAGE, page).await
        };
        self.with_managed_instances(self.caller.token(Action::DescribeInstanceStatus).await, list).await
    }

    /// Lists the UltraServers' interconnect checks. An account has few, so the listing has no filter, and shows those
    /// that pass too.
    async fn interconnect_results(&self) -> Result<CheckResults, AwsError> {
        let entry = |block: &sdk::CapacityBlockStatus| {
            let result = check_result(block.interconnect_status()?.as_str(), None, None)?;
            Some((block.capacity_block_id()?.to_owned(), result))
        };
        let page = async |token, cursor, size| {
            let request = self.sdk.describe_capacity_block_status().set_next_token(cursor).max_results(size);
            let reply = self.caller.read_once(token, request.send()).await?;
            Ok(Page::new(reply.capacity_block_statuses().iter().filter_map(entry), reply.next_token()))
        };
        let token = self.caller.token(Action::DescribeCapacityBlockStatus).await;
        Ok(self.caller.sized_pages(token, LARGEST_PAGE, page).await?.into_iter().collect())
    }
}

/// Reads an instance's checks and events. Each check has a shape of its own in EC2's reply.
pub(super) fn instance_status(status: &sdk::InstanceStatus) -> Option<(InstanceId, InstanceStatus)> {
    let of_summary = |summary: &sdk::InstanceStatusSummary| {
        let since = summary.details().iter().find_map(|detail| detail.impaired_since());
        check_result(summary.status()?.as_str(), since, None)
    };
    let system = status.system_status().and_then(of_summary).unwrap_or(CheckResult::NotRun);
    let instance = status.instance_status().and_then(of_summary).unwrap_or(CheckResult::NotRun);
    let storage = status.attached_ebs_status().and_then(|summary| {
        let since = summary.details().iter().find_map(|detail| detail.impaired_since());
        check_result(summary.status()?.as_str(), since, None)
    });
    let accelerator = status
        .performance_status()
        .and_then(|summary| check_result(summary.status()?.as_str(), summary.impaired_since(), summary.remediation()));

    // Not every instance has the last two checks. Their absence is a pass only once the first two have run.
    let absent = if system == CheckResult::NotRun || instance == CheckResult::NotRun {
        CheckResult::NotRun
    } else {
        CheckResult::Passes
    };
    let results = [system, instance, storage.unwrap_or(absent.clone()), accelerator.unwrap_or(absent)];
    let maintenance =
        status.events().iter().filter_map(maintenance).min_by_key(|event| (event.start, event.id.clone()));
    Some((status.instance_id()?.into(), InstanceStatus { results, maintenance }))
}

/// Reads the result of one check. It is `None` for a check that does not apply to the instance.
fn check_result(status: &str, since: Option<&DateTime>, remedy: Option<&str>) -> Option<CheckResult> {
    match status {
        "ok" => Some(CheckResult::Passes),
        "impaired" => Some(CheckResult::Impaired {
            since: convert::time(since),
            remedy: remedy.filter(|remedy| !remedy.is_empty()).map(convert::prose),
        }),
        "initializing" => Some(CheckResult::NotRun),
        "not-applicable" => None,
        _ => Some(CheckResult::Undecided),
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The result on the accelerator, where the instance's first two checks have the status `basic`.
    fn accelerator(basic: &str, performance: Option<&str>) -> CheckResult {
        let summary = sdk::InstanceStatusSummary::builder().status(basic.into()).build();
        let performance =
            performance.map(|status| sdk::PerformanceStatusSummary::builder().status(status.into()).build());
        let status = sdk::InstanceStatus::builder().instance_id("i-1").set_performance_status(performance);
        let status = status.system_status(summary.clone()).instance_status(summary).build();
        instance_status(&status).unwrap().1.results[Check::Accelerator as usize].clone()
    }

    #[test]
    fn only_a_check_that_has_run_or_does_not_apply_passes() {
        for (basic, performance, expected) in [
            ("ok", Some("ok"), CheckResult::Passes),
            ("ok", None, CheckResult::Passes),
            ("ok", Some("not-applicable"), CheckResult::Passes),
            ("ok", Some("initializing"), CheckResult::NotRun),
            ("ok", Some("a-new-word"), CheckResult::Undecided),
            ("initializing", None, CheckResult::NotRun),
            ("not-applicable", Some("not-applicable"), CheckResult::NotRun),
        ] {
            assert_eq!(accelerator(basic, performance), expected, "{basic} with {performance:?}");
        }
    }
}
