//! Networks, security groups, ports and floating IPs.

use std::time::{Duration, Instant};

use anyhow::Context;
use keelyard_engine::Failure;
use serde_json::{Value, json};

use super::{Job, merge};
use crate::api::Service::Neutron;
use crate::api::{Fields, Poll, Tolerant, refusal};
use crate::observe::controllers_groups;
use crate::resources::*;
use crate::{Openstack, marks};

/// How long something may stay in use after all that the cluster had in it is gone.
const RELEASE_TIME: Duration = Duration::from_secs(30);

fn collection(kind: &str) -> String {
    format!("{}s", if kind == kind::FLOATING_IP { "floatingip" } else { kind })
}

impl Openstack {
    /// `fixed` can be given only at creation.
    async fn save(&self, job: &Job<'_>, labels: &Labels, mut fields: Value, fixed: Value) -> Result<Value, Failure> {
        let (api, path) = (self.api()?, collection(job.desired.kind()));
        let wrapper = path.trim_end_matches('s').replace('-', "_");
        let answer = match job.current {
            Some(current) => api.put(Neutron, &format!("{path}/{}", current.id), json!({&wrapper: fields})).await?,
            None => {
                merge(&mut fields, fixed);
                fields["description"] = marks::description(&self.id, &job.desired.part).into();
                api.post(Neutron, &path, json!({&wrapper: fields})).await?
            }
        };
        let item = answer.get(&wrapper).with_context(|| format!("Neutron's answer has no {wrapper}"))?.clone();
        if let Some(tags) = marks::retagged(&item, labels) {
            api.put(Neutron, &format!("{path}/{}/tags", item.id()), json!({"tags": tags})).await?;
        }
        Ok(item)
    }

    pub(super) async fn make_network(&self, job: &Job<'_>, network: &Network) -> Result<Made, Failure> {
        let Network { name, labels } = network;
        Ok(Made::new(self.save(job, labels, json!({"name": name}), json!({})).await?.id()))
    }

    pub(super) async fn make_subnet(&self, job: &Job<'_>, subnet: &Subnet) -> Result<Made, Failure> {
        let Subnet { name, labels, range, dynamic, dns_servers } = subnet;
        let pools: Vec<Value> = dynamic.iter().map(|(start, end)| json!({"start": start, "end": end})).collect();
        let fields = json!({"name": name, "allocation_pools": pools, "dns_nameservers": dns_servers});
        let fixed = json!({"network_id": job.made(kind::NETWORK, NODES)?.id, "ip_version": 4, "cidr": range});
        Ok(Made::new(self.save(job, labels, fields, fixed).await?.id()))
    }

    pub(super) async fn make_router(&self, job: &Job<'_>, router: &Router) -> Result<Made, Failure> {
        let Router { name, labels, external_network } = router;
        let gateway = external_network.as_ref().map(|id| json!({"network_id": id}));
        let fields = json!({"name": name, "external_gateway_info": gateway});
        Ok(Made::new(self.save(job, labels, fields, json!({})).await?.id()))
    }

    pub(super) async fn make_interface(&self, job: &Job<'_>) -> Result<Made, Failure> {
        let router = &job.made(kind::ROUTER, NODES)?.id;
        let body = json!({"subnet_id": job.made(kind::SUBNET, NODES)?.id});
        // Though a PUT, it fails when repeated, so a lost answer must lead to a fresh look.
        match self.api()?.put(Neutron, &format!("routers/{router}/add_router_interface"), body).await {
            Ok(answer) => Ok(Made { parent: router.clone(), ..Made::new(answer.text("port_id")) }),
            Err(failure) if refusal(&failure).is_some_and(|refusal| refusal.message.contains("already has a port")) => {
                Err(Failure::NotYet { last_seen: "the router has an interface that was not seen".into() })
            }
            Err(failure) => Err(failure),
        }
    }

    pub(super) async fn make_group(&self, job: &Job<'_>, group: &Group) -> Result<Made, Failure> {
        let Group { name, labels } = group;
        let item = self.save(job, labels, json!({"name": name}), json!({})).await?;
        // A cloud may give every new group rules of its own choice.
        for rule in item.list("security_group_rules").iter().filter(|_| job.current.is_none()) {
            if !Rule::found("", rule, |id| Ref::Lent(id.to_owned())).is_open_egress() {
                self.remove_from_neutron(kind::RULE, rule.id()).await?;
            }
        }
        Ok(Made::new(item.id()))
    }

    pub(super) async fn make_rule(&self, job: &Job<'_>, rule: &Rule) -> Result<Made, Failure> {
        let Rule { group, direction, ethertype, protocol: _, ports, remote, reason } = rule;
        let mut fields = json!({
            "security_group_id": job.made(kind::GROUP, group)?.id,
            "direction": direction,
            "ethertype": ethertype,
            "protocol": rule.protocol_for_neutron(),
            "port_range_min": ports.map(|(first, _)| first),
            "port_range_max": ports.map(|(_, last)| last),
            "description": reason,
        });
        match remote {
            Remote::Anywhere if direction == "egress" => {}
            Remote::Anywhere => fields["remote_ip_prefix"] = "0.0.0.0/0".into(),
            Remote::Range(range) => fields["remote_ip_prefix"] = range.to_string().into(),
            Remote::Group(group) => fields["remote_group_id"] = job.id(kind::GROUP, group)?.into(),
        }
        match self.api()?.post(Neutron, &collection(kind::RULE), json!({"security_group_rule": fields})).await {
            Ok(answer) => Ok(Made::new(answer["security_group_rule"].id())),
            Err(failure) => match refusal(&failure).filter(|refusal| refusal.kind == "SecurityGroupRuleExists") {
                // The message ends in its id.
                Some(twin) => Ok(Made::new(twin.message.trim_end_matches('.').rsplit(' ').next().unwrap_or_default())),
                None => Err(failure),
            },
        }
    }

    pub(super) async fn make_port(&self, job: &Job<'_>, port: &Port) -> Result<Made, Failure> {
        let Port { name, labels, network, subnet, address, security_groups, allowed_sources, port_security } = port;
        let groups = security_groups.iter().map(|group| job.id(kind::GROUP, group).map(str::to_owned));
        let mut groups = groups.collect::<anyhow::Result<Vec<String>>>()?;
        let mut addresses = vec![json!({"subnet_id": job.id(kind::SUBNET, subnet)?, "ip_address": address})];
        if let Some(current) = job.current {
            let api = self.api()?;
            let all = api.list_own(Neutron, &collection(kind::GROUP)).await?;
            let now = &api.get(Neutron, &format!("ports/{}", current.id)).await?["port"];
            let controllers = controllers_groups(&all);
            groups.extend(now.texts("security_groups").filter(|id| controllers.contains(id)).map(str::to_owned));
            addresses.extend(now.list("fixed_ips").iter().filter(|one| one.text("ip_address").contains(':')).cloned());
        }
        let fields = json!({
            "name": name,
            "fixed_ips": addresses,
            "security_groups": groups,
            "allowed_address_pairs": Vec::from_iter(allowed_sources.iter().map(|range| json!({"ip_address": range}))),
            "port_security_enabled": port_security,
        });
        let fixed = json!({"network_id": job.id(kind::NETWORK, network)?});
        Ok(Made::new(self.save(job, labels, fields, fixed).await?.id()))
    }

    pub(super) async fn make_floating_ip(&self, job: &Job<'_>, address: &FloatingIp) -> Result<Made, Failure> {
        let FloatingIp { labels, network, target } = address;
        let port = match target {
            Some(target @ Target::Port(_)) => Some(&job.inputs.get(&target.key())?.id),
            Some(target @ Target::Balancer) => Some(&job.inputs.get(&target.key())?.port),
            None => None,
        };
        Ok(Made::new(
            self.save(job, labels, json!({"port_id": port}), json!({"floating_network_id": network})).await?.id(),
        ))
    }

    pub(super) async fn remove_interface(&self, made: &Made) -> Result<(), Failure> {
        let (api, path) = (self.api()?, format!("routers/{}/remove_router_interface", made.parent));
        once_released(|| api.put(Neutron, &path, json!({"port_id": made.id}))).await.unless(&[404]).map(drop)
    }

    pub(crate) async fn remove_from_neutron(&self, kind: &str, id: &str) -> Result<(), Failure> {
        let (api, path) = (self.api()?, format!("{}/{id}", collection(kind)));
        once_released(|| api.delete(Neutron, &path)).await
    }
}

/// Other services let go of their ports a moment late. What is in use for longer holds something of the user's.
async fn once_released<T, F: Future<Output = Result<T, Failure>>>(call: impl Fn() -> F) -> Result<T, Failure> {
    let (start, mut poll) = (Instant::now(), Poll::new());
    loop {
        match call().await {
            Err(failure) if refusal(&failure).is_some_and(|refusal| refusal.status == 409) => {
                if start.elapsed() > RELEASE_TIME {
                    let error = crate::api::into_error(failure);
                    return Err(error
                        .context("something that keelyard did not make uses it; remove that first")
                        .into());
                }
            }
            other => return other,
        }
        poll.pause().await;
    }
}
