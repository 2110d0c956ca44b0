//! The calls that all of Neutron's kinds share. `collection` is a path such as `security-groups`.

use std::time::Duration;

use keelyard_engine::ProviderError;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Openstack;
use crate::api::Service::Neutron;
use crate::api::{CommonFields, Reply, api_error, backoff, into_error};
use crate::ownership::{self, Labels};

/// How long something may stay in use after all that the cluster had in it is gone.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

/// The key in which one item of the collection is wrapped.
fn item_name(collection: &str) -> String {
    collection.trim_end_matches('s').replace('-', "_")
}

pub(super) async fn create<T: DeserializeOwned>(
    cloud: &Openstack,
    collection: &str,
    logical_name: &str,
    labels: &Labels,
    mut fields: Value,
) -> Result<T, ProviderError> {
    fields["description"] = ownership::description(&cloud.id, logical_name).into();
    let reply = cloud.api()?.post(Neutron, collection, json!({item_name(collection): fields})).await?;
    set_labels(cloud, collection, &reply, labels).await?;
    Ok(reply.field(&item_name(collection))?)
}

pub(super) async fn update<T: DeserializeOwned>(
    cloud: &Openstack,
    collection: &str,
    id: &str,
    labels: &Labels,
    fields: Value,
) -> Result<T, ProviderError> {
    let path = format!("{collection}/{id}");
    let reply = cloud.api()?.put(Neutron, &path, json!({item_name(collection): fields})).await?;
    set_labels(cloud, collection, &reply, labels).await?;
    Ok(reply.field(&item_name(collection))?)
}

async fn set_labels(cloud: &Openstack, collection: &str, reply: &Reply, labels: &Labels) -> Result<(), ProviderError> {
    let item: CommonFields = reply.field(&item_name(collection))?;
    if let Some(tags) = ownership::changed_tags(&item, labels) {
        cloud.api()?.put(Neutron, &format!("{collection}/{}/tags", item.id), json!({"tags": tags})).await?;
    }
    Ok(())
}

pub async fn delete(cloud: &Openstack, collection: &str, id: &str) -> Result<(), ProviderError> {
    let api = cloud.api()?;
    let path = format!("{collection}/{id}");
    retry_while_in_use(|| api.delete(Neutron, &path)).await
}

/// Other services release their ports a moment late. A resource that stays in use for longer holds something of the
/// user's.
pub(super) async fn retry_while_in_use<T, F: Future<Output = Result<T, ProviderError>>>(
    call: impl Fn() -> F,
) -> Result<T, ProviderError> {
    let mut backoff = backoff().with_timeout(RELEASE_TIMEOUT);
    loop {
        match call().await {
            Err(failure) if api_error(&failure).is_some_and(|error| error.status == 409) => {
                if backoff.has_timed_out() {
                    let advice = "something that keelyard did not create uses it; remove that first";
                    return Err(into_error(failure).context(advice).into());
                }
            }
            other => return other,
        }
        backoff.wait().await;
    }
}
