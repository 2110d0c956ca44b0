//! The load balancer. It takes one change at a time, and answers 409 until that is done.

use anyhow::anyhow;
use keelyard_engine::Failure;
use serde_json::{Value, json};

use super::{Job, merge};
use crate::api::Service::Octavia;
use crate::api::{Fields, Poll, Tolerant, refusal};
use crate::resources::*;
use crate::{Openstack, marks};

/// How often a 409 is taken for somebody else's change.
const CONFLICTS: u32 = 10;

/// The collection's path, and the name of one item in a body.
fn collection(kind: &str, pool: &str) -> (String, &'static str) {
    let item = match kind {
        kind::POOL => "pool",
        kind::LISTENER => "listener",
        kind::MONITOR => "healthmonitor",
        kind::MEMBER => return (format!("lbaas/pools/{pool}/members"), "member"),
        _ => "loadbalancer",
    };
    (format!("lbaas/{item}s"), item)
}

impl Openstack {
    /// The load balancer once nothing is pending, unless it is gone by then.
    async fn at_rest(&self, id: &str) -> Result<Option<Value>, Failure> {
        let (api, path, mut poll) = (self.api()?, format!("lbaas/loadbalancers/{id}"), Poll::new());
        while let Some(answer) = api.get(Octavia, &path).await.unless(&[404])? {
            match answer["loadbalancer"].text("provisioning_status") {
                "DELETED" => break,
                status if status.starts_with("PENDING") => poll.pause().await,
                _ => return Ok(Some(answer["loadbalancer"].clone())),
            }
        }
        Ok(None)
    }

    async fn active(&self, id: &str) -> Result<Value, Failure> {
        let balancer = self.at_rest(id).await?.filter(|balancer| balancer["provisioning_status"] == "ACTIVE");
        balancer.ok_or_else(|| {
            anyhow!("the load balancer {id} is in ERROR or gone; Octavia tells only its operator why. The next apply replaces it").into()
        })
    }

    /// Makes one call when the load balancer can take it, and waits for its end.
    async fn in_turn<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        id: &str,
        call: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let _turn = self.balancer_turn.lock().await;
        let (mut poll, mut conflicts) = (Poll::new(), 0);
        loop {
            self.at_rest(id).await?;
            match call().await {
                Err(failure) if conflicts < CONFLICTS && is_busy(&failure) => conflicts += 1,
                Err(failure) => return Err(failure),
                Ok(answer) => return self.at_rest(id).await.map(|_| answer),
            }
            poll.pause().await;
        }
    }

    pub(super) async fn make_balancer(&self, job: &Job<'_>, balancer: &Balancer) -> Result<Made, Failure> {
        let (api, Balancer { name, labels, subnet, provider }) = (self.api()?, balancer);
        let labels = &labels.clone().unwrap_or_default();
        let id = match job.current {
            Some(Made { id, .. }) => {
                let now = self.active(id).await?;
                let tags = marks::retagged(&now, labels).map_or_else(|| now["tags"].clone(), Value::from);
                let (path, body) =
                    (format!("lbaas/loadbalancers/{id}"), json!({"loadbalancer": {"name": name, "tags": tags}}));
                self.in_turn(id, || api.put(Octavia, &path, body.clone())).await?;
                id.clone()
            }
            None => {
                let body = json!({"loadbalancer": {
                    "name": name,
                    "description": marks::description(&self.id, &job.desired.part),
                    "tags": marks::tags(labels),
                    "vip_subnet_id": job.id(kind::SUBNET, subnet)?,
                    "provider": provider,
                }});
                api.post(Octavia, "lbaas/loadbalancers", body).await?["loadbalancer"].id().to_owned()
            }
        };
        let port = self.active(&id).await?.text("vip_port_id").to_owned();
        Ok(Made { port, balancer: id.clone(), ..Made::new(&id) })
    }

    /// `fixed` can be given only at creation. `within` is the load balancer or the pool.
    async fn save_part(&self, job: &Job<'_>, within: &Made, mut fields: Value, fixed: Value) -> Result<Made, Failure> {
        let (api, (path, item)) = (self.api()?, collection(job.desired.kind(), &within.id));
        let balancer = &within.balancer;
        let answer = match job.current {
            Some(current) => {
                let path = format!("{path}/{}", current.id);
                self.in_turn(balancer, || api.put(Octavia, &path, json!({item: fields}))).await?
            }
            None => {
                merge(&mut fields, fixed);
                self.in_turn(balancer, || api.post(Octavia, &path, json!({item: fields}))).await?
            }
        };
        let id = answer[item].id();
        if api.get(Octavia, &format!("{path}/{id}")).await?[item]["provisioning_status"] == "ERROR" {
            return Err(anyhow!("Octavia put it in ERROR; the next apply replaces it").into());
        }
        Ok(Made { parent: within.id.clone(), balancer: balancer.clone(), ..Made::new(id) })
    }

    pub(super) async fn make_pool(&self, job: &Job<'_>, pool: &Pool) -> Result<Made, Failure> {
        let (Pool { name, algorithm }, balancer) = (pool, job.made(kind::BALANCER, API)?);
        let description = marks::description(&self.id, &job.desired.part);
        let fixed = json!({"description": description, "loadbalancer_id": balancer.id, "protocol": "TCP"});
        self.save_part(job, balancer, json!({"name": name, "lb_algorithm": algorithm}), fixed).await
    }

    pub(super) async fn make_listener(&self, job: &Job<'_>, listener: &Listener) -> Result<Made, Failure> {
        let Listener { name, port, pool, allowed_ranges, idle_milliseconds } = listener;
        let balancer = job.made(kind::BALANCER, API)?;
        let pool = pool.as_ref().map(|pool| job.made(kind::POOL, pool)).transpose()?;
        let mut fields = json!({
            "name": name,
            "default_pool_id": pool.map(|pool| &pool.id),
            "timeout_client_data": idle_milliseconds,
            "timeout_member_data": idle_milliseconds,
        });
        if !allowed_ranges.is_empty() {
            fields["allowed_cidrs"] = json!(allowed_ranges);
        } else if let Some(current) = job.current {
            // A provider that has no such list refuses even an empty one.
            let now = self.api()?.get(Octavia, &format!("lbaas/listeners/{}", current.id)).await?;
            if !now["listener"].list("allowed_cidrs").is_empty() {
                fields["allowed_cidrs"] = Value::Null;
            }
        }
        let description = marks::description(&self.id, &job.desired.part);
        let fixed = json!({"description": description, "loadbalancer_id": balancer.id, "protocol": "TCP", "protocol_port": port});
        self.save_part(job, balancer, fields, fixed).await
    }

    pub(super) async fn make_monitor(&self, job: &Job<'_>, monitor: &Monitor) -> Result<Made, Failure> {
        let (Monitor { name, every_seconds, timeout_seconds, tries }, pool) = (monitor, job.made(kind::POOL, API)?);
        let fields = json!({"name": name, "delay": every_seconds, "timeout": timeout_seconds, "max_retries": tries});
        self.save_part(job, pool, fields, json!({"pool_id": pool.id, "type": "TCP"})).await
    }

    pub(super) async fn make_member(&self, job: &Job<'_>, member: &Member) -> Result<Made, Failure> {
        let Member { name, subnet, address, port } = member;
        let fixed = json!({"subnet_id": job.id(kind::SUBNET, subnet)?, "address": address, "protocol_port": port});
        self.save_part(job, job.made(kind::POOL, API)?, json!({"name": name}), fixed).await
    }

    pub(super) async fn remove_part(&self, kind: &str, made: &Made) -> Result<(), Failure> {
        // One in ERROR takes no change but its own deletion, which takes the parts along.
        if self.at_rest(&made.balancer).await?.is_none_or(|balancer| balancer["provisioning_status"] == "ERROR") {
            return Ok(());
        }
        let (api, path) = (self.api()?, format!("{}/{}", collection(kind, &made.parent).0, made.id));
        self.in_turn(&made.balancer, || api.delete(Octavia, &path)).await
    }

    pub(crate) async fn remove_balancer(&self, id: &str) -> Result<(), Failure> {
        let (api, path) = (self.api()?, format!("lbaas/loadbalancers/{id}?cascade=true"));
        self.in_turn(id, || api.delete(Octavia, &path)).await?;
        match self.at_rest(id).await? {
            None => Ok(()),
            Some(_) => Err(anyhow!("Octavia failed to delete the load balancer {id}; ask the cloud's operator").into()),
        }
    }
}

fn is_busy(failure: &Failure) -> bool {
    refusal(failure).is_some_and(|refusal| {
        refusal.status == 409 && ["immutable", "PENDING"].iter().any(|word| refusal.message.contains(word))
    })
}
