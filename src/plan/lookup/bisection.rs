//! Getting a batch through although one of its IDs fails the whole call.
//!
//! Say that a call for `a`, `b`, `c` and `d` fails because of `c`. If the error names `c`, the next call is for the
//! other three. If it names none, the batch is halved, and each half that fails is halved again, until `c` fails alone.

use crate::model::{aws_error::AwsError, ids::InstanceId};

/// The IDs that did not get through, and why.
#[derive(Debug)]
pub struct FailedBatch {
    pub ids: Vec<InstanceId>,
    pub error: AwsError,
}

/// The calls that are still to be made for one batch.
pub struct Bisection {
    /// The IDs of each call still to make. The next call is at the end.
    pending: Vec<Vec<InstanceId>>,
    failed: Vec<FailedBatch>,
}

impl Bisection {
    pub fn new(ids: Vec<InstanceId>) -> Self {
        Self { pending: vec![ids], failed: Vec::new() }
    }

    /// The IDs for the next call. The list is never empty, which to EC2 would mean every instance of the account.
    pub fn next_call(&mut self) -> Option<Vec<InstanceId>> {
        self.pending.retain(|ids| !ids.is_empty());
        self.pending.pop()
    }

    /// Takes back the IDs of a call that failed.
    pub fn fail(&mut self, mut ids: Vec<InstanceId>, error: AwsError) {
        if !error.is_about_an_id() {
            // Smaller calls would fare no better. All that is left is for the caller to retry.
            ids.extend(self.pending.drain(..).flatten());
            self.failed.push(FailedBatch { ids, error });
        } else if ids.len() == 1 {
            self.failed.push(FailedBatch { ids, error });
        } else if ids.iter().any(|id| error.names(id)) {
            let (named, others) = ids.into_iter().partition(|id| error.names(id));
            self.pending.push(others);
            self.failed.push(FailedBatch { ids: named, error });
        } else {
            let second_half = ids.split_off(ids.len() / 2);
            self.pending.extend([second_half, ids]);
        }
    }

    pub fn into_failures(self) -> Vec<FailedBatch> {
        self.failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::action::Action, testing};

    fn id(number: usize) -> InstanceId {
        testing::instance(number).id
    }

    /// Runs a batch of 64 in which the IDs 7 and 40 are bad. Returns how many calls it took, and which IDs failed.
    fn run(code: &str, names_the_id: bool) -> (usize, Vec<InstanceId>) {
        let mut bisection = Bisection::new((0..64).map(id).collect());
        let mut calls = 0;
        while let Some(ids) = bisection.next_call() {
            calls += 1;
            if let Some(bad) = [id(7), id(40)].into_iter().find(|bad| ids.contains(bad)) {
                let message = if names_the_id { format!("The ID '{bad}' does not exist") } else { String::new() };
                bisection.fail(ids, AwsError::new(Action::CreateTags, code, message));
            }
        }
        (calls, bisection.into_failures().into_iter().flat_map(|batch| batch.ids).collect())
    }

    #[test]
    fn an_id_that_ec2_names_costs_one_more_call() {
        assert_eq!(run("InvalidInstanceID.NotFound", true), (3, vec![id(7), id(40)]));
    }

    #[test]
    fn an_id_that_it_does_not_name_is_found_by_halves() {
        assert_eq!(run("InvalidInstanceID.NotFound", false), (23, vec![id(7), id(40)]));
    }

    #[test]
    fn any_other_error_fails_all_that_is_left_at_once() {
        assert_eq!(run("RequestLimitExceeded", true), (1, (0..64).map(id).collect()));
    }

    #[test]
    fn an_empty_batch_makes_no_call() {
        assert_eq!(Bisection::new(Vec::new()).next_call(), None);
    }
}
