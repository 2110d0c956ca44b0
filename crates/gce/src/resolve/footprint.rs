//! The places where the cluster may have resources that no listing by its id finds.
//!
//! State keeps each place from before anything is created there until nothing is left there, even if the spec drops it.

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_cloud::{CloudChoices, Note};
use keelyard_engine::ProviderError;
use serde::Serialize;

use crate::Gce;
use crate::api::{Iam, ignore_forbidden};
use crate::kinds::RoleBinding;
use crate::kinds::dns_record::DnsName;
use crate::kinds::service_account::AccountReply;
use crate::notes::{DNS_NAMES, GROUP_ZONES, INTERNAL_ADDRESS, PRE_EXISTING_ACCOUNTS};
use crate::policy::PolicyScope;

#[derive(Default)]
pub struct Footprint {
    /// `None` if state does not tell, so that any zone of the region may be among them.
    zones: Option<BTreeSet<String>>,
    pre_existing_accounts: BTreeSet<String>,
    dns_names: BTreeSet<DnsName>,
}

impl Footprint {
    pub fn from_state(choices: &CloudChoices) -> Result<Self> {
        let is_new = !choices.has(&INTERNAL_ADDRESS);
        let mut zones = if is_new { Some(BTreeSet::new()) } else { choices.get(&GROUP_ZONES)? };
        if let Some(zones) = &mut zones {
            zones.extend(choices.slots.iter().filter_map(|slot| slot.zone.clone()));
        }
        Ok(Self {
            zones,
            pre_existing_accounts: choices.get(&PRE_EXISTING_ACCOUNTS)?.unwrap_or_default(),
            dns_names: choices.get(&DNS_NAMES)?.unwrap_or_default(),
        })
    }
}

fn store<T: Serialize>(choices: &mut CloudChoices, note: &Note<BTreeSet<T>>, values: BTreeSet<T>) -> Result<()> {
    if values.is_empty() {
        choices.remove(note);
        return Ok(());
    }
    choices.set(note, values)
}

impl Gce {
    fn footprint(&self) -> &Footprint {
        self.footprint.get_or_init(Footprint::default)
    }

    fn zones_of_spec(&self) -> BTreeSet<String> {
        self.spec.pools.iter().flat_map(|pool| pool.zones.clone()).collect()
    }

    /// Whether a listing is incomplete without this zone. Google may also name the whole region as unreachable.
    pub(crate) fn may_use_zone(&self, zone: &str) -> bool {
        let is_remembered = self.footprint().zones.as_ref().is_none_or(|zones| zones.contains(zone));
        is_remembered || zone == self.project.settings.region || self.zones_of_spec().contains(zone)
    }

    pub(crate) fn pre_existing_accounts_in_use(&self) -> BTreeSet<String> {
        &self.footprint().pre_existing_accounts | &self.project.pre_existing_accounts()
    }

    pub(crate) fn dns_names_in_use(&self) -> BTreeSet<DnsName> {
        self.footprint().dns_names.iter().cloned().chain(DnsName::of(&self.spec)).collect()
    }

    /// Checks the places that are new, and forgets those that are empty. Returns the problems.
    pub(super) async fn resolve_footprint(&self, choices: &mut CloudChoices) -> Result<Vec<String>, ProviderError> {
        self.resolve_zones(choices).await?;
        let mut problems = self.resolve_pre_existing_accounts(choices).await?;
        problems.extend(self.resolve_dns_names(choices).await?);
        Ok(problems)
    }

    async fn resolve_zones(&self, choices: &mut CloudChoices) -> Result<(), ProviderError> {
        let mut zones = self.zones_of_spec();
        let has_no_others = choices.get(&GROUP_ZONES)?.is_some_and(|stored| stored.is_subset(&zones));
        if choices.has(&INTERNAL_ADDRESS) && !has_no_others {
            for manager in self.managers().await? {
                zones.insert(manager.zonal_group()?.zone);
            }
        }
        Ok(store(choices, &GROUP_ZONES, zones)?)
    }

    async fn resolve_pre_existing_accounts(&self, choices: &mut CloudChoices) -> Result<Vec<String>, ProviderError> {
        let stored = choices.get(&PRE_EXISTING_ACCOUNTS)?.unwrap_or_default();
        let mut accounts = self.project.pre_existing_accounts();
        let mut problems = Vec::new();
        for email in &accounts - &stored {
            let account = self.api.find::<AccountReply>(Iam.get(self.project.account_path(&email))).await;
            match ignore_forbidden(account)?.flatten() {
                Some(account) if account.disabled => {
                    problems.push(format!("the service account {email} is disabled; enable it"))
                }
                Some(_) => {}
                None => problems.push(format!(
                    "there is no service account {email}, or you may not read it; check `provider.gce.serviceAccounts`"
                )),
            }
        }
        for email in &stored - &accounts {
            let scope = PolicyScope::Account(email.clone());
            let policy = self.policy(&scope).await?;
            if policy.is_some_and(|policy| !RoleBinding::all_in(&self.project, &scope, &policy).is_empty()) {
                accounts.insert(email);
            }
        }
        store(choices, &PRE_EXISTING_ACCOUNTS, accounts)?;
        Ok(problems)
    }

    async fn resolve_dns_names(&self, choices: &mut CloudChoices) -> Result<Vec<String>, ProviderError> {
        let stored = choices.get(&DNS_NAMES)?.unwrap_or_default();
        let mut names = BTreeSet::from_iter(DnsName::of(&self.spec));
        let mut problems = Vec::new();
        for name in &names - &stored {
            problems.extend(name.check_zone(self).await?);
        }
        for name in &stored - &names {
            if name.records(self).await?.owner().as_ref() == Some(&self.project.cluster_id) {
                names.insert(name);
            }
        }
        store(choices, &DNS_NAMES, names)?;
        Ok(problems)
    }
}
