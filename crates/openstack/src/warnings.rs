//! What works less well than the user may expect on this cloud. Every plan shows these.

use anyhow::Result;
use keelyard_cloud::{CloudChoices, Outputs};
use keelyard_engine::ObservedResource;

use crate::design::allows_pod_addresses;
use crate::kinds::Subnet;
use crate::{Openstack, notes};

impl Openstack {
    pub(crate) fn collect_warnings(
        &self,
        choices: &CloudChoices,
        observed: &[ObservedResource<Outputs>],
    ) -> Result<Vec<String>> {
        let mut warnings = self.connection_warnings()?;
        let settings = &self.settings;

        let creates_subnet = settings.network_id.is_none() && Outputs::all::<Subnet>(observed).next().is_none();
        if creates_subnet && settings.dns_servers.is_empty() {
            warnings.push(
                "the new subnet gets no DNS servers, and on many clouds its nodes then resolve no name; if so, set \
                 provider.openstack.dnsServers"
                    .to_owned(),
            );
        }
        if settings.load_balancer.provider.is_none() && choices.get(&notes::LOAD_BALANCER_POSTPONED)? == Some(true) {
            warnings.push(
                "Octavia denies this login access, so neither the API nor a Service gets a load balancer; ask for the \
                 role load-balancer_member and apply again, or set provider.openstack.loadBalancer to `none`"
                    .to_owned(),
            );
        }
        if choices.get(&notes::SHARED_NETWORK)? == Some(true) && allows_pod_addresses(&self.spec) {
            warnings.push(
                "on another project's network a node may send only from its own address, so the pod network must use \
                 a tunnel"
                    .to_owned(),
            );
        }
        warnings.extend(self.volume_zone_warnings(choices)?);
        Ok(warnings)
    }

    /// The add-ons call the cloud too, and not quite as keelyard does.
    fn connection_warnings(&self) -> Result<Vec<String>> {
        let config = &self.api()?.config;
        let mut warnings = Vec::new();
        if !config.verifies_tls() {
            warnings.push(
                "the OpenStack settings switch off TLS verification, so the add-ons send their credential unverified \
                 too; name the cloud's CA in `cacert` instead"
                    .to_owned(),
            );
        }
        if config.get("cert").is_some() {
            warnings.push(
                "the add-ons get the client certificate and key of the OpenStack settings, in a Secret and in state; \
                 use one that is not personal"
                    .to_owned(),
            );
        }
        for setting in config.overrides_of_addon_endpoints() {
            warnings.push(format!(
                "the add-ons take no `{setting}`, so the control plane must reach the address in Keystone's catalog"
            ));
        }
        Ok(warnings)
    }

    fn volume_zone_warnings(&self, choices: &CloudChoices) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if let Some(volume_zones) = choices.get(&notes::VOLUME_ZONES)?
            && self.settings.volume_topology.is_none()
        {
            for pool in &self.spec.pools {
                if let Some(zone) = pool.zones.iter().find(|zone| !volume_zones.contains(zone)) {
                    warnings.push(format!(
                        "Cinder had no zone {zone} when the cluster was created, so pods of pool `{}` may get no \
                         volume there; set provider.openstack.volumeTopology to true if it has now, or else to false",
                        pool.name
                    ));
                }
            }
        }
        Ok(warnings)
    }
}
