//! Removing what the cluster's controllers made. They name the cluster in a way that holds its id.

use keelyard_engine::Failure;
use keelyard_model::cloud::Names;
use serde_json::{Value, json};

use crate::api::Service::{Cinder, Neutron};
use crate::api::{Fields, Tolerant};
use crate::resources::kind;
use crate::{Openstack, marks};

impl Openstack {
    pub(crate) async fn sweep_up(&self) -> Result<Vec<String>, Failure> {
        let api = self.api()?;
        let cluster = Names::new(&self.spec, &self.id).for_controllers();
        let names_cluster = |item: &&Value| item.text("description").ends_with(&format!(" cluster {cluster}"));
        let mut warnings = Vec::from_iter(self.revoke_credential().await?);

        for address in api.list_own(Neutron, "floatingips").await?.iter().filter(names_cluster) {
            self.remove_from_neutron(kind::FLOATING_IP, address.id()).await?;
        }
        let start = format!("kube_service_{cluster}_");
        for balancer in self.balancers().await?.iter().filter(|balancer| balancer.text("name").starts_with(&start)) {
            self.remove_balancer(balancer.id()).await?;
        }

        let groups = api.list_own(Neutron, "security-groups").await?;
        let groups = groups.iter().filter(|group| group.text("name").starts_with(marks::CONTROLLERS_GROUPS));
        let groups: Vec<&str> = groups.filter(names_cluster).map(Fields::id).collect();
        let ports = if groups.is_empty() { Vec::new() } else { api.list_own(Neutron, "ports").await? };
        for port in ports.iter().filter(|port| marks::part(&self.id, port).is_some()) {
            let kept: Vec<&str> = port.texts("security_groups").filter(|id| !groups.contains(id)).collect();
            if kept.len() < port.list("security_groups").len() {
                let body = json!({"port": {"security_groups": kept}});
                api.put(Neutron, &format!("ports/{}", port.id()), body).await.unless(&[404])?;
            }
        }
        for group in groups {
            self.remove_from_neutron(kind::GROUP, group).await?;
        }

        if api.session().await?.has(Cinder) {
            let volumes = api.list(Cinder, "volumes/detail", &[]).await.unless(&[403])?.unwrap_or_default();
            let own = volumes.iter().filter(|volume| volume["metadata"]["cinder.csi.openstack.org/cluster"] == cluster);
            warnings.extend(
                own.map(|volume| {
                    format!("the volume {} ({}) holds data, and is kept", volume.text("name"), volume.id())
                }),
            );
        }
        Ok(warnings)
    }
}
