//! The security groups of the VPC: EC2's listing, with those changes of ours that it may not show yet.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    aws::Ec2,
    model::{
        aws_error::AwsError,
        balancer::{
            ListingLag,
            security_group::{GroupChange, Rule, Rules, SecurityGroup, SecurityGroups},
        },
        ids::{SecurityGroupId, VpcId},
    },
    runtime::shared_read::SharedRead,
};

pub struct Groups<'a> {
    ec2: &'a Ec2,
    lag: ListingLag,
    listing: SharedRead<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    groups: Arc<SecurityGroups>,
    recent: Vec<(Instant, Edit)>,
}

enum Edit {
    Created(SecurityGroup),
    Changed(GroupChange),
    /// The call failed, perhaps after it had taken effect.
    Attempted(GroupChange),
}

impl Edit {
    fn apply_to(&self, groups: &mut SecurityGroups) {
        match self {
            Self::Created(group) => {
                groups.entry(group.id.clone()).or_insert_with(|| group.clone());
            }
            Self::Changed(change) => change.apply_to(groups),
            Self::Attempted(_) => {}
        }
    }
}

impl<'a> Groups<'a> {
    pub fn new(ec2: &'a Ec2, lag: ListingLag) -> Self {
        Self { ec2, lag, listing: SharedRead::default(), state: Mutex::default() }
    }

    /// From a listing that began at `since` or later.
    pub async fn read(&self, vpc: &VpcId, since: Instant) -> Result<Arc<SecurityGroups>, AwsError> {
        let list = async {
            let began = Instant::now();
            let mut groups = self.ec2.security_groups(vpc).await?;
            let mut state = self.state.lock();
            state.recent.retain(|(done, _)| !self.lag.shows(Some(*done), began));
            for (_, edit) in &state.recent {
                edit.apply_to(&mut groups);
            }
            state.groups = Arc::new(groups);
            Ok(())
        };
        self.listing.get(since, list).await?;
        Ok(self.latest())
    }

    pub fn latest(&self) -> Arc<SecurityGroups> {
        self.state.lock().groups.clone()
    }

    /// The same, without the rules that a failed call may have revoked.
    pub fn certain(&self) -> Arc<SecurityGroups> {
        let state = self.state.lock();
        let mut groups = state.groups.clone();
        let from_first_doubt = state.recent.iter().skip_while(|(_, edit)| !matches!(edit, Edit::Attempted(_)));
        for (_, edit) in from_first_doubt {
            if let Edit::Changed(change) | Edit::Attempted(change) = edit {
                change.apply_to(Arc::make_mut(&mut groups));
            }
        }
        groups
    }

    pub async fn create(&self, vpc: &VpcId, group: SecurityGroup) -> Result<SecurityGroup, AwsError> {
        let group = SecurityGroup { id: self.ec2.create_security_group(vpc, &group).await?, ..group };
        self.note(Edit::Created(group.clone()));
        Ok(group)
    }

    pub async fn change(&self, change: GroupChange) -> Result<(), AwsError> {
        let outcome = self.ec2.change_security_group(&change).await;
        match (&outcome, &change) {
            (Ok(()), _) => self.note(Edit::Changed(change)),
            (Err(_), GroupChange::Revoke(..)) => self.note(Edit::Attempted(change)),
            (Err(_), _) => {}
        }
        outcome
    }

    /// In one call if EC2 allows that. If the group is full, and only then, `obsolete` rules go first to make room.
    pub async fn authorize(
        &self,
        group: &SecurityGroupId,
        rules: Rules,
        mut obsolete: Vec<Rule>,
    ) -> Result<(), AwsError> {
        if rules.is_empty() {
            return Ok(());
        }
        match self.change(GroupChange::Authorize(group.clone(), rules.clone())).await {
            Err(error) if error.code == "InvalidPermission.Duplicate" => {}
            Err(error) if error.is_for_lack_of_room() && !obsolete.is_empty() => {}
            outcome => return outcome,
        }
        let mut left = rules.len();
        for rule in rules {
            let authorize = GroupChange::Authorize(group.clone(), Rules::from([rule]));
            let outcome = self.change(authorize.clone()).await;
            let can_make_room = outcome.as_ref().is_err_and(AwsError::is_for_lack_of_room) && obsolete.len() >= left;
            if can_make_room {
                self.change(GroupChange::Revoke(group.clone(), obsolete.remove(0))).await?;
                self.change(authorize).await?;
            } else {
                outcome?;
            }
            left -= 1;
        }
        Ok(())
    }

    fn note(&self, edit: Edit) {
        let mut state = self.state.lock();
        edit.apply_to(Arc::make_mut(&mut state.groups));
        state.recent.push((Instant::now(), edit));
    }
}
