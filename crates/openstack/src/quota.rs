//! Whether the project has room, asked before anything is made. A quota that it may not read is not checked.

use anyhow::anyhow;
use futures::try_join;
use keelyard_engine::Failure;
use serde_json::Value;

use crate::Openstack;
use crate::api::Service::{self, Cinder, Neutron, Nova, Octavia};
use crate::api::{Fields, Tolerant};
use crate::resources::{Body, Resource, Server, kind};

/// Each kind with its name among Neutron's quotas.
const IN_NEUTRON: [(&str, &str); 7] = [
    (kind::NETWORK, "network"),
    (kind::SUBNET, "subnet"),
    (kind::ROUTER, "router"),
    (kind::PORT, "port"),
    (kind::FLOATING_IP, "floatingip"),
    (kind::GROUP, "security_group"),
    (kind::RULE, "security_group_rule"),
];

impl Openstack {
    pub(crate) async fn check_quotas(&self, new: &[&Resource]) -> Result<(), Failure> {
        let count = |kind| new.iter().filter(|resource| resource.kind() == kind).count() as i64;
        let servers: Vec<&Server> = new
            .iter()
            .filter_map(|one| if let Body::Server(server) = &one.body { Some(server) } else { None })
            .collect();
        let volumes: Vec<i64> =
            servers.iter().filter_map(|server| Some(server.boot_volume.as_ref()?.size_gb.into())).collect();
        let session = self.api()?.session().await?;
        let paths = [format!("quotas/{}/details", session.project), format!("lbaas/quotas/{}", session.project)];
        let (neutron, nova, cinder, octavia) = try_join!(
            self.quotas(Neutron, &paths[0], IN_NEUTRON.iter().any(|(kind, _)| count(*kind) > 0)),
            self.quotas(Nova, "limits", count(kind::SERVER) + count(kind::SERVER_GROUP) > 0),
            self.quotas(Cinder, "limits", !volumes.is_empty()),
            self.quotas(Octavia, &paths[1], count(kind::BALANCER) > 0),
        )?;
        let flavors =
            if servers.is_empty() { Vec::new() } else { self.api()?.list(Nova, "flavors/detail", &[]).await? };
        let balancers = if octavia.is_null() { Vec::new() } else { self.balancers().await? };

        let mut short = Vec::new();
        let mut check = |what: &str, needed: i64, limit: &Value, used: &Value| {
            let used = used.as_i64().unwrap_or(0);
            // No limit is written as -1.
            if let Some(limit) = limit.as_i64().filter(|limit| needed > 0 && (0..used + needed).contains(limit)) {
                short.push(format!("  {what}: {needed} more needed, with {used} of {limit} in use"));
            }
        };
        for (kind, name) in IN_NEUTRON {
            // The router and the load balancer have a port each.
            let more = if kind == kind::PORT { count(kind::INTERFACE) + count(kind::BALANCER) } else { 0 };
            check(name, count(kind) + more, &neutron["quota"][name]["limit"], &neutron["quota"][name]["used"]);
        }
        let total = |field: &str| -> i64 {
            let of = |server: &&Server| flavors.iter().find(|flavor| flavor.id() == server.flavor)?[field].as_i64();
            servers.iter().filter_map(of).sum()
        };
        for (what, needed, limits, limit, used) in [
            ("instances", count(kind::SERVER), &nova, "maxTotalInstances", "totalInstancesUsed"),
            ("cores", total("vcpus"), &nova, "maxTotalCores", "totalCoresUsed"),
            ("ram (MiB)", total("ram"), &nova, "maxTotalRAMSize", "totalRAMUsed"),
            ("server_groups", count(kind::SERVER_GROUP), &nova, "maxServerGroups", "totalServerGroupsUsed"),
            ("volumes", volumes.len() as i64, &cinder, "maxTotalVolumes", "totalVolumesUsed"),
            ("gigabytes", volumes.iter().sum(), &cinder, "maxTotalVolumeGigabytes", "totalGigabytesUsed"),
        ] {
            check(what, needed, &limits["limits"]["absolute"][limit], &limits["limits"]["absolute"][used]);
        }
        let limit = octavia["quota"].get("loadbalancer").unwrap_or(&octavia["quota"]["load_balancer"]);
        check("load_balancer", count(kind::BALANCER), limit, &balancers.len().into());

        if short.is_empty() {
            return Ok(());
        }
        let fix = "free some, make the cluster smaller, or ask the cloud's operator for more";
        Err(anyhow!("the project's quota is too small:\n{}\n{fix}", short.join("\n")).into())
    }

    async fn quotas(&self, service: Service, path: &str, is_needed: bool) -> Result<Value, Failure> {
        if !is_needed {
            return Ok(Value::Null);
        }
        Ok(self.api()?.get(service, path).await.unless(&[403, 404])?.unwrap_or_default())
    }
}
