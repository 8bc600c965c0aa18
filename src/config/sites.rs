//! The `[Site]` sections of the cloud config: further accounts and regions that the cluster has Nodes in.

use std::collections::BTreeMap;

use super::{
    gcfg::{Entry, LineError, Section},
    keys::{Keys, Role, Sourced, account, invalid, resource_id},
};
use crate::model::{
    ids::{Region, SiteName, VpcId},
    label,
};

pub const KEYS: [&str; 4] = ["Region", "RoleARN", "SourceARN", "VPC"];
/// The name of the site that `[Global]` describes.
pub const HOME: &str = "home";

/// One `[Site]` section.
#[derive(Clone, Debug)]
pub struct SiteConfig {
    pub name: SiteName,
    line: usize,
    /// The site's region. Where the region or the role is not given, the home site's counts.
    pub region: Option<Sourced<Region>>,
    pub role: Option<Sourced<Role>>,
    pub vpc: Option<Sourced<VpcId>>,
}

impl SiteConfig {
    pub(super) fn new(section: &Section, keys: &Keys<'_>) -> Result<Self, LineError> {
        let name = section.subsection.as_deref().unwrap_or_default();
        let is_plain =
            (1..=63).contains(&name.len()) && label::is_legal_value(name) && !name.eq_ignore_ascii_case(HOME);
        if !is_plain {
            let message =
                format!("[Site {name:.70?}]: give it a name of letters, digits and dashes, other than {HOME}");
            return Err(LineError { line: section.line, message });
        }
        let read = || {
            let source_arn = keys.get("SourceARN", |arn| account(arn).map(|_| arn.to_owned()))?.map(|arn| arn.value);
            let has_source = source_arn.is_some();
            let role = keys.get("RoleARN", |arn| {
                role_account(arn).map(|account| Role { arn: arn.into(), account: account.into(), source_arn })
            })?;
            // A role that was meant and is missing would leave the site in the home account, unnoticed.
            match (&role, keys.entry("RoleARN"), keys.entry("SourceARN")) {
                (None, Some(empty), _) => return Err(invalid(empty, "give the role's ARN, or remove the key")),
                (None, _, Some(source)) if has_source => {
                    return Err(invalid(source, "add the RoleARN that it is for, or remove the key"));
                }
                _ => {}
            }
            Ok(Self {
                name: name.into(),
                line: section.line,
                region: keys.get("Region", known_region)?,
                role,
                vpc: keys.get("VPC", resource_id)?,
            })
        };
        read().map_err(|LineError { line, message }| LineError { line, message: format!("[Site {name:?}]: {message}") })
    }
}

/// The error for a site that gets two values for one key. Taking either would drop an account or a region.
pub(super) fn repeated_key(earlier: &Entry, entry: &Entry) -> LineError {
    let name = entry.section.subsection.as_deref().unwrap_or_default();
    let message = format!(
        "[Site {name:.70?}]: {} has another value on line {}; give each site a header and a name of its own",
        entry.key, earlier.line
    );
    LineError { line: entry.line, message }
}

/// Accepts a region by its form and not by a list, so that one which is newer than this program passes.
fn known_region(text: &str) -> Result<Region, &'static str> {
    const DIRECTIONS: [&str; 9] =
        ["central", "east", "west", "north", "south", "northeast", "northwest", "southeast", "southwest"];
    let has_direction = |region: &Region| region.rsplit('-').nth(1).is_some_and(|word| DIRECTIONS.contains(&word));
    let region = Region::from_label(text).filter(|region| region.eq_ignore_ascii_case(text) && has_direction(region));
    region.ok_or("that is no AWS region; use a name such as eu-west-1")
}

/// The account of a site's role. Deletions rely on this account, so the ARN is held to its exact form.
fn role_account(arn: &str) -> Result<&str, &'static str> {
    let account = account(arn)?;
    let is_a_number = account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    let is_a_role = arn.contains(&format!(":iam::{account}:role/")) && !arn.ends_with('/');
    if is_a_number && is_a_role {
        Ok(account)
    } else {
        Err("use a role's ARN, such as arn:aws:iam::111122223333:role/NAME")
    }
}

/// Checks that no two sites share an account and a region. They would share its quotas without knowing.
pub fn check_distinct(
    sites: &[SiteConfig],
    home_region: Option<&Region>,
    home_role: Option<&Role>,
) -> Result<(), LineError> {
    let home_account = home_role.map(|role| &role.account);
    let mut taken = BTreeMap::from([((home_account, home_region), "[Global]".to_owned())]);
    for site in sites {
        let account = site.role.as_ref().map(|role| &role.value.account).or(home_account);
        let region = site.region.as_ref().map(|region| &region.value).or(home_region);
        let header = format!("[Site {:?}]", &*site.name);
        if let Some(other) = taken.insert((account, region), format!("{header} on line {}", site.line)) {
            let message = format!(
                "{header}: {other} has the same account and region; give it another RoleARN or Region, or remove it"
            );
            return Err(LineError { line: site.line, message });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::config::cloud::CloudConfig;

    const PARTNER: &str = "RoleARN = arn:aws:iam::444455556666:role/a";

    fn parse(sites: &str) -> Result<CloudConfig, String> {
        CloudConfig::parse(format!("[Global]\nRegion = us-west-2\n{sites}").as_bytes())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn sections_of_one_name_merge_in_any_letter_case() {
        let config = parse(&format!(
            "[site \"b\"]\nREGION = EU-West-1\n[Site \"a\"]\n{PARTNER}\n[SITE \"b\"]\n{PARTNER}\nRegoin = x"
        ))
        .unwrap();
        let sites: Vec<_> = config
            .sites
            .iter()
            .map(|site| (&*site.name, site.region.as_ref().map(|region| &*region.value), site.role.is_some()))
            .collect();
        assert_eq!(sites, [("b", Some("eu-west-1"), true), ("a", None, true)]);
        assert!(config.warnings[0].contains("did you mean Region?"));
    }

    #[test]
    fn a_bad_site_is_one_line_with_its_section_and_line() {
        for (sites, expected) in [
            ("[Site \"a\"]\nRegion = eu-wets-1", "line 4: [Site \"a\"]: Region"),
            ("[Site \"a\"]\nRegion = eu-west-1a", "line 4: [Site \"a\"]: Region"),
            ("[Site \"a\"]\nRoleARN = arn:aws:iam::4444:role/a", "line 4: [Site \"a\"]: RoleARN"),
            ("[Site \"a\"]\nRoleARN = arn:aws:iam::444455556666:user/a", "line 4: [Site \"a\"]: RoleARN"),
            ("[Site \"a\"]", "line 3: [Site \"a\"]: [Global] has the same"),
            ("[Site \"a\"]\nRegion = us-west-2", "line 3: [Site \"a\"]: [Global] has the same"),
            (
                &format!("[Site \"a\"]\n{PARTNER}\n[Site \"b\"]\n{PARTNER}2\nRegion = us-west-2"),
                "line 5: [Site \"b\"]: [Site \"a\"] on line 3",
            ),
            (
                &format!("[Site \"a\"]\n{PARTNER}\n[Site \"a\"]\n{}", PARTNER.replace('4', "7")),
                "line 6: [Site \"a\"]: RoleARN has another value on line 4",
            ),
            (
                "[Site \"a\"]\nRegion = eu-west-1\n; [Site \"b\"]\nregion = eu-west-2",
                "line 6: [Site \"a\"]: region has another value on line 4",
            ),
            ("[Site \"a\"]\nRegion = eu-west-1\nRoleARN =", "line 5: [Site \"a\"]: RoleARN = \"\": give the role"),
            ("[Site \"a\"]\nRegion = eu-west-1\nSourceARN = arn:aws:eks:r:1:c", "line 5: [Site \"a\"]: SourceARN"),
            ("[Site]\nRegion = eu-west-1", "line 3: [Site \"\"]: give it a name"),
        ] {
            let error = parse(sites).unwrap_err();
            assert!(error.starts_with(expected) && !error.contains('\n'), "{sites:?} gave {error}");
        }
    }
}
