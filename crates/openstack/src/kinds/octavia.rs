//! The calls that all of Octavia's kinds share. A load balancer takes one change at a time, to itself or to one of its
//! children, and answers 409 until that is done.

use anyhow::anyhow;
use keelyard_engine::ProviderError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::LoadBalancerReply;
use crate::Openstack;
use crate::api::Service::Octavia;
use crate::api::{Client, Id, IgnoreStatus, api_error, backoff};

/// How many times a call is retried after a 409, which somebody else's change may have caused.
const MAX_CONFLICTS: u32 = 10;

/// The provisioning status of an observed item, unless it is healthy. Both fields are `None` in a desired item.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ProvisioningState {
    /// A state that ends by itself. An update waits for that.
    pub status: Option<String>,
    /// A state that the item never leaves, so that it is replaced.
    pub failure: Option<String>,
}

impl ProvisioningState {
    pub(super) fn read(provisioning_status: &str) -> Self {
        let status = Some(provisioning_status.to_owned());
        match provisioning_status {
            "PENDING_CREATE" | "PENDING_UPDATE" => Self { status, failure: None },
            "ERROR" | "PENDING_DELETE" => Self { status: None, failure: status },
            _ => Self::default(),
        }
    }
}

/// The attributes of a pool, a listener, a monitor or a member.
#[derive(Clone, Debug)]
pub struct ParentLoadBalancer {
    pub(super) load_balancer_id: String,
    /// The path of the child's collection, such as `lbaas/pools`.
    pub(super) collection: String,
}

#[derive(Deserialize)]
struct Provisioned {
    provisioning_status: String,
}

impl ParentLoadBalancer {
    pub(super) fn new(load_balancer_id: &str, collection: &str) -> Self {
        Self { load_balancer_id: load_balancer_id.to_owned(), collection: collection.to_owned() }
    }

    /// The key in which one item of the collection is wrapped.
    fn item_name(&self) -> &str {
        self.collection.rsplit('/').next().unwrap_or(&self.collection).trim_end_matches('s')
    }

    /// Returns the new child's id.
    pub(super) async fn create_child(&self, cloud: &Openstack, fields: Value) -> Result<String, ProviderError> {
        let api = cloud.api()?;
        let body = json!({self.item_name(): fields});
        let post = || api.post(Octavia, &self.collection, body.clone());
        let Id { id } = change(cloud, &self.load_balancer_id, post).await?.field(self.item_name())?;
        self.require_no_error(api, &id).await?;
        Ok(id)
    }

    pub(super) async fn update_child(&self, cloud: &Openstack, id: &str, fields: Value) -> Result<(), ProviderError> {
        let api = cloud.api()?;
        let path = format!("{}/{id}", self.collection);
        let body = json!({self.item_name(): fields});
        change(cloud, &self.load_balancer_id, || api.put(Octavia, &path, body.clone())).await?;
        self.require_no_error(api, id).await
    }

    async fn require_no_error(&self, api: &Client, id: &str) -> Result<(), ProviderError> {
        let reply = api.get(Octavia, &format!("{}/{id}", self.collection)).await?;
        if reply.field::<Provisioned>(self.item_name())?.provisioning_status == "ERROR" {
            return Err(anyhow!("Octavia put it in ERROR; the next apply replaces it").into());
        }
        Ok(())
    }

    pub(super) async fn delete_child(&self, cloud: &Openstack, id: &str) -> Result<(), ProviderError> {
        let api = cloud.api()?;
        // A load balancer in ERROR takes no change but its own deletion, which takes the children along.
        let load_balancer = await_idle(api, &self.load_balancer_id).await?;
        if load_balancer.is_none_or(|found| found.provisioning_status == "ERROR") {
            return Ok(());
        }
        let path = format!("{}/{id}", self.collection);
        change(cloud, &self.load_balancer_id, || api.delete(Octavia, &path)).await
    }
}

/// The project's items, or none without Octavia. Some clouds keep it for users with a role of its own.
pub async fn list<T: DeserializeOwned>(api: &Client, collection: &str) -> Result<Vec<T>, ProviderError> {
    if !api.session().await?.has(Octavia) {
        return Ok(Vec::new());
    }
    Ok(api.list_own(Octavia, collection).await.ignore_status(&[403])?.unwrap_or_default())
}

/// The load balancer once nothing is pending, unless it is gone by then.
pub(super) async fn await_idle(api: &Client, id: &str) -> Result<Option<LoadBalancerReply>, ProviderError> {
    let path = format!("lbaas/loadbalancers/{id}");
    let mut backoff = backoff();
    while let Some(reply) = api.get(Octavia, &path).await.ignore_status(&[404])? {
        let load_balancer: LoadBalancerReply = reply.field("loadbalancer")?;
        match load_balancer.provisioning_status.as_str() {
            "DELETED" => break,
            status if status.starts_with("PENDING") => backoff.wait().await,
            _ => return Ok(Some(load_balancer)),
        }
    }
    Ok(None)
}

/// Makes one call when the load balancer can take it, and waits until it has been carried out.
pub(super) async fn change<T, F: Future<Output = Result<T, ProviderError>>>(
    cloud: &Openstack,
    load_balancer_id: &str,
    call: impl Fn() -> F,
) -> Result<T, ProviderError> {
    let api = cloud.api()?;
    let _lock = cloud.load_balancer_lock.lock().await;
    let mut backoff = backoff();
    let mut conflicts = 0;
    loop {
        await_idle(api, load_balancer_id).await?;
        match call().await {
            Err(failure) if conflicts < MAX_CONFLICTS && is_busy(&failure) => conflicts += 1,
            Err(failure) => return Err(failure),
            Ok(answer) => return await_idle(api, load_balancer_id).await.map(|_| answer),
        }
        backoff.wait().await;
    }
}

pub async fn delete_load_balancer(cloud: &Openstack, id: &str) -> Result<(), ProviderError> {
    let api = cloud.api()?;
    let path = format!("lbaas/loadbalancers/{id}?cascade=true");
    change(cloud, id, || api.delete(Octavia, &path)).await?;
    match await_idle(api, id).await? {
        None => Ok(()),
        Some(_) => Err(anyhow!("Octavia failed to delete the load balancer {id}; ask the cloud's operator").into()),
    }
}

fn is_busy(failure: &ProviderError) -> bool {
    api_error(failure).is_some_and(|error| {
        error.status == 409 && ["immutable", "PENDING"].iter().any(|word| error.message.contains(word))
    })
}
