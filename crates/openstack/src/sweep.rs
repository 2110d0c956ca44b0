//! Removes what the cluster's controllers created. Their names and descriptions hold the cluster's id.

use std::collections::BTreeMap;

use futures::try_join;
use keelyard_cloud::reply::null_as_default;
use keelyard_engine::ProviderError;
use keelyard_model::cloud::CloudNames;
use serde::Deserialize;
use serde_json::json;

use crate::api::Service::{Cinder, Neutron};
use crate::api::{CommonFields, IgnoreStatus};
use crate::kinds::{FloatingIpReply, LoadBalancerReply, PortReply, neutron, nova, octavia};
use crate::{Openstack, ownership};

/// The key of the metadata in which the CSI driver names its cluster.
const VOLUMES_CLUSTER: &str = "cinder.csi.openstack.org/cluster";

#[derive(Deserialize)]
struct VolumeReply {
    #[serde(flatten)]
    common: CommonFields,
    #[serde(default, deserialize_with = "null_as_default")]
    metadata: BTreeMap<String, String>,
}

fn is_created_for(cluster: &str, item: &CommonFields) -> bool {
    item.description.as_ref().is_some_and(|text| text.ends_with(&format!(" cluster {cluster}")))
}

impl Openstack {
    /// Returns a warning for each thing that it keeps.
    pub(crate) async fn sweep_controller_resources(&self) -> Result<Vec<String>, ProviderError> {
        let cluster = CloudNames::new(&self.spec, &self.id).cluster_name_for_controllers();
        let mut warnings = self.remove_service_load_balancers(&cluster).await?;
        self.remove_controller_groups(&cluster).await?;
        for volume in self.volumes_of(&cluster).await? {
            warnings.push(format!("the volume {} ({}) holds data, and is kept", volume.name, volume.id));
        }
        Ok(warnings)
    }

    async fn remove_service_load_balancers(&self, cluster: &str) -> Result<Vec<String>, ProviderError> {
        let api = self.api()?;
        let (floating_ips, mut load_balancers) = try_join!(
            api.list_own::<FloatingIpReply>(Neutron, "floatingips"),
            octavia::list::<LoadBalancerReply>(api, "lbaas/loadbalancers"),
        )?;
        let prefix = format!("kube_service_{cluster}_");
        load_balancers.retain(|load_balancer| load_balancer.common.name.starts_with(&prefix));

        // The floating IPs are deleted first. After a kill, one that had lost its load balancer would seem to be kept
        // by the user.
        let mut warnings = Vec::new();
        for floating_ip in &floating_ips {
            if !is_created_for(cluster, &floating_ip.common) {
                continue;
            }
            let port = &floating_ip.port_id;
            if port.is_some() && load_balancers.iter().any(|load_balancer| load_balancer.vip_port_id == *port) {
                neutron::delete(self, "floatingips", &floating_ip.common.id).await?;
            } else {
                // A Service with the annotation `loadbalancer.openstack.org/keep-floatingip` leaves its address behind.
                let address = floating_ip.floating_ip_address;
                warnings.push(format!(
                    "the floating IP {address} has outlived its Service, and is kept; \
                     `openstack floating ip delete {address}` releases it"
                ));
            }
        }
        for load_balancer in &load_balancers {
            octavia::delete_load_balancer(self, &load_balancer.common.id).await?;
        }
        Ok(warnings)
    }

    async fn remove_controller_groups(&self, cluster: &str) -> Result<(), ProviderError> {
        let api = self.api()?;
        let mut groups: Vec<CommonFields> = api.list_own(Neutron, "security-groups").await?;
        groups.retain(|group| ownership::is_created_by_controller(group) && is_created_for(cluster, group));
        if groups.is_empty() {
            return Ok(());
        }
        for port in api.list_own::<PortReply>(Neutron, "ports").await? {
            let mut kept = port.security_groups.clone();
            kept.retain(|id| groups.iter().all(|group| group.id != *id));
            if self.logical_name_of(&port.common).is_some() && kept != port.security_groups {
                let body = json!({"port": {"security_groups": kept}});
                api.put(Neutron, &format!("ports/{}", port.common.id), body).await.ignore_status(&[404])?;
            }
        }
        for group in &groups {
            neutron::delete(self, "security-groups", &group.id).await?;
        }
        Ok(())
    }

    /// The volumes of a cluster's PersistentVolumes.
    async fn volumes_of(&self, cluster: &str) -> Result<Vec<CommonFields>, ProviderError> {
        let api = self.api()?;
        if !api.session().await?.has(Cinder) {
            return Ok(Vec::new());
        }
        let listed = api.list::<VolumeReply>(Cinder, "volumes/detail", &[]).await.ignore_status(&[403])?;
        let mut volumes = listed.unwrap_or_default();
        volumes.retain(|volume| volume.metadata.get(VOLUMES_CLUSTER).is_some_and(|name| name == cluster));
        Ok(volumes.into_iter().map(|volume| volume.common).collect())
    }

    /// The driver attaches any volume of the project, so the name in a volume's metadata matters only to `delete`.
    pub(crate) async fn relabel_volumes(&self, former: CloudNames<'_>) -> Result<Vec<String>, ProviderError> {
        let api = self.api()?;
        let former_name = former.cluster_name_for_controllers();
        let (volumes, servers) = try_join!(self.volumes_of(&former_name), nova::list(api, former.id, &[]))?;
        let cluster = CloudNames::new(&self.spec, &self.id).cluster_name_for_controllers();
        if !volumes.is_empty() && servers.iter().any(|server| server.unusable_reason().is_none()) {
            let ids: Vec<&str> = volumes.iter().map(|volume| volume.id.as_str()).collect();
            return Ok(vec![format!(
                "the cluster that the backup is from still has servers, so it keeps its volumes. Once it is gone, run \
                 `openstack volume set --property {VOLUMES_CLUSTER}={cluster} ID` for each of: {}",
                ids.join(", ")
            )]);
        }
        for volume in &volumes {
            let body = json!({"metadata": {VOLUMES_CLUSTER: cluster}});
            api.post(Cinder, &format!("volumes/{}/metadata", volume.id), body).await.ignore_status(&[404])?;
        }
        Ok(Vec::new())
    }
}
