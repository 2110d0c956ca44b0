//! Octavia's provider and flavor.

use anyhow::{Context, Result, ensure};
use keelyard_cloud::CloudChoices;
use serde::Deserialize;

use super::find_by_id_or_name;
use crate::api::Service::Octavia;
use crate::api::{CommonFields, IgnoreStatus, into_error};
use crate::{Openstack, notes};

/// The providers that are known to work, the best first.
const PROVIDERS: [&str; 4] = ["amphora", "amphorav2", "octavia", "ovn"];

#[derive(Deserialize)]
struct ProviderReply {
    name: String,
}

#[derive(Deserialize)]
struct FlavorReply {
    #[serde(flatten)]
    common: CommonFields,
    enabled: bool,
}

impl AsRef<CommonFields> for FlavorReply {
    fn as_ref(&self) -> &CommonFields {
        &self.common
    }
}

impl Openstack {
    pub(super) fn record_load_balancer_of_spec(&self, choices: &mut CloudChoices) -> Result<()> {
        let requested = &self.settings.load_balancer;
        if requested.is_disabled() {
            choices.set(&notes::LOAD_BALANCER, None)?;
            choices.set(&notes::LOAD_BALANCER_POSTPONED, true)?;
        } else if requested.provider.is_some() {
            choices.set(&notes::LOAD_BALANCER, requested.provider.clone())?;
            choices.remove(&notes::LOAD_BALANCER_POSTPONED);
        }
        Ok(())
    }

    /// Chooses a provider if the spec names none. One that it names is checked before a load balancer is created.
    pub(super) async fn find_load_balancer_provider(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let requested = &self.settings.load_balancer;
        let mut found = CloudChoices::default();
        let is_required = requested.flavor.is_some() || requested.zone.is_some();
        let is_postponed = known.get(&notes::LOAD_BALANCER_POSTPONED)?.unwrap_or(false);
        let is_decided = match known.get(&notes::LOAD_BALANCER)? {
            Some(Some(_)) => true,
            Some(None) => !is_postponed && !is_required,
            None => false,
        };
        if requested.provider.is_some() || is_decided {
            return Ok(found);
        }

        let offered = self.load_balancer_providers().await?;
        let names = offered.as_deref().unwrap_or_default();
        let best = PROVIDERS.into_iter().find(|known| names.iter().any(|name| name == known));
        let provider = best.map(str::to_owned).or(names.first().cloned());
        ensure!(
            provider.is_some() || !is_required,
            "this login finds no Octavia; ask for the role load-balancer_member, or remove provider.openstack.loadBalancer"
        );
        found.set(&notes::LOAD_BALANCER, provider)?;
        found.set(&notes::LOAD_BALANCER_POSTPONED, offered.is_none())?;
        Ok(found)
    }

    /// Empty on a cloud without Octavia, and `None` if it denies this login access.
    pub(crate) async fn load_balancer_providers(&self) -> Result<Option<Vec<String>>> {
        if !self.session().await?.has(Octavia) {
            return Ok(Some(Vec::new()));
        }
        let listed = self.api()?.list::<ProviderReply>(Octavia, "lbaas/providers", &[]).await;
        let listed = listed.ignore_status(&[403]).map_err(into_error)?;
        Ok(listed.map(|providers| providers.into_iter().map(|provider| provider.name).collect()))
    }

    pub(super) async fn find_load_balancer_flavor(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let mut found = CloudChoices::default();
        let Some(requested) = &self.settings.load_balancer.flavor else { return Ok(found) };
        let note = notes::LOAD_BALANCER_FLAVORS.of(requested);
        if !known.has(&note) {
            let listed = self.look_up::<FlavorReply>(Octavia, "lbaas/flavors", &[]).await;
            let mut all = listed.context("provider.openstack.loadBalancer.flavor")?;
            all.retain(|flavor| flavor.enabled);
            found.set(&note, find_by_id_or_name("load balancer flavor", requested, &all)?.common.id.clone())?;
        }
        Ok(found)
    }
}
