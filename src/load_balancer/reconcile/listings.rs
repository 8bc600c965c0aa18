//! Keeping the [`Account`] fresh. Reconciles that need a listing at about the same time share one.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use parking_lot::Mutex;
use strum::IntoEnumIterator;
use tokio::time::Instant;

use super::Shared;
use crate::{
    load_balancer::{
        account::{Account, ListingKind},
        model::{security_group::SecurityGroup, service::Service},
        spec::{
            annotations::{Annotations, Key},
            names,
        },
    },
    model::{
        aws_error::AwsError,
        ids::{SecurityGroupId, VpcId},
    },
    runtime::shared_read::SharedRead,
};

/// The most groups that can be attached to a load balancer. A longer list is not worth looking up.
const MAX_GROUPS_OF_A_BALANCER: usize = 16;

/// The account, and the readings that fill it.
pub struct Listings {
    account: Mutex<Account>,
    readings: BTreeMap<ListingKind, SharedRead<()>>,
}

impl Default for Listings {
    fn default() -> Self {
        let readings = ListingKind::iter().map(|listing| (listing, SharedRead::default())).collect();
        Self { account: Mutex::default(), readings }
    }
}

impl Listings {
    pub fn read<T>(&self, look: impl FnOnce(&Account) -> T) -> T {
        look(&self.account.lock())
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut Account) -> T) -> T {
        self.account.lock().edit(edit)
    }
}

/// Sees to it that each of the `listings` began at `since` or later. Returns the errors of those that have failed.
pub async fn refresh(
    shared: &Shared<'_>,
    vpc: &VpcId,
    listings: &[ListingKind],
    since: Instant,
) -> BTreeMap<ListingKind, AwsError> {
    let refresh_one = async |&listing: &ListingKind| {
        if shared.listings.read(|account| account.is_fresh(listing, since)) {
            return None;
        }
        let outcome = shared.listings.readings.get(&listing)?.get(since, list(shared, vpc, listing)).await;
        Some((listing, outcome.err()?))
    };
    join_all(listings.iter().map(refresh_one)).await.into_iter().flatten().collect()
}

async fn list(shared: &Shared<'_>, vpc: &VpcId, listing: ListingKind) -> Result<(), AwsError> {
    let Shared { client, listings, lag, .. } = shared;
    let began = Instant::now();
    match listing {
        ListingKind::Clbs => {
            let by_name = client
                .clbs()
                .await?
                .into_iter()
                .map(|(clb, members)| ((clb.balancer.name.clone(), members), (clb.balancer.name.clone(), clb)));
            let (members, clbs) = by_name.unzip();
            listings.edit(|account| {
                account.clbs.take_listing(clbs, began, *lag);
                account.clb_members = members;
            });
        }
        ListingKind::Nlbs => {
            let (nlbs, groups_on_other_types) = client.nlbs().await?;
            let nlbs = nlbs.into_iter().map(|nlb| (nlb.balancer.name.clone(), nlb)).collect();
            listings.edit(|account| {
                account.nlbs.take_listing(nlbs, began, *lag);
                account.groups_on_other_types = groups_on_other_types;
            });
        }
        ListingKind::TargetGroups => {
            let groups = client.target_groups().await?.into_iter().map(|group| (group.name.clone(), group)).collect();
            listings.edit(|account| account.target_groups.take_listing(groups, began, *lag));
        }
        ListingKind::SecurityGroups => {
            let groups = client.security_groups(vpc, groups_in_use(shared)).await?;
            listings.edit(|account| account.take_groups(groups, began, *lag));
        }
        ListingKind::Subnets => {
            let subnets = client.subnets(vpc).await?;
            listings.edit(|account| account.subnets = subnets);
        }
        ListingKind::Layout => {
            let layout = client.layout(vpc).await?;
            listings.edit(|account| account.layout = layout);
        }
    }
    listings.edit(|account| account.listed_at.insert(listing, began));
    listings.read(|account| note_what_exists(shared, account));
    Ok(())
}

/// The groups that hosts have, or that the Services or the cloud config name.
fn groups_in_use(shared: &Shared<'_>) -> BTreeSet<SecurityGroupId> {
    let mut ids = shared.hosts.latest().groups.clone();
    ids.extend(shared.config.policy.shared_group.clone());
    for service in shared.services.all() {
        let annotations = Annotations(&service.request.annotations);
        let named = [Key::SecurityGroups, Key::ExtraSecurityGroups].map(|key| annotations.list(key));
        ids.extend(named.iter().flat_map(|list| list.iter().take(MAX_GROUPS_OF_A_BALANCER)).map(|&id| id.into()));
    }
    ids
}

/// Finds the Services that have lost their finalizer, and with it their cleanup, while no leader was watching.
fn note_what_exists(shared: &Shared<'_>, account: &Account) {
    let owner = |group: &SecurityGroup| {
        let is_for =
            |service: &Service| names::managed_group(service, &shared.config.policy.cluster_name).name == group.name;
        let is_spare = group.description == names::MANAGED_GROUP_DESCRIPTION
            && account.has(ListingKind::Nlbs)
            && account.attachments_of(&group.id) == 0;
        if is_spare {
            shared.services.find_unserved(is_for)
        } else {
            group.name.strip_prefix(names::CLB_GROUP_PREFIX).map(Into::into)
        }
    };
    let balancers = account.clbs.entries().keys().chain(account.nlbs.entries().keys());
    for name in balancers.cloned().chain(account.groups.entries().values().filter_map(owner)) {
        shared.services.note_in_aws(&name);
    }
}
