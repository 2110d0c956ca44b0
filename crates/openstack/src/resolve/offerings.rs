//! The flavors, images and zones that the cloud offers.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use futures::future::{join_all, try_join_all};
use keelyard_cloud::reply::number;
use keelyard_cloud::{CloudChoices, PinnedImage, Slot};
use keelyard_engine::ProviderError;
use keelyard_spec::{Arch, Pool};
use serde::Deserialize;

use super::{find_by_id_or_name, require_no_problems};
use crate::api::Service::{self, Cinder, Glance, Nova};
use crate::api::{Client, CommonFields, IgnoreStatus, into_error};
use crate::{Openstack, is_uuid, notes};

#[derive(Deserialize)]
pub struct FlavorReply {
    #[serde(flatten)]
    pub common: CommonFields,
    #[serde(deserialize_with = "number")]
    pub vcpus: i64,
    /// In MiB.
    #[serde(deserialize_with = "number")]
    pub ram: i64,
    /// In GiB. With 0, a server must boot from a volume.
    #[serde(deserialize_with = "number")]
    pub disk: i64,
}

impl AsRef<CommonFields> for FlavorReply {
    fn as_ref(&self) -> &CommonFields {
        &self.common
    }
}

#[derive(Deserialize)]
pub struct ImageReply {
    #[serde(flatten)]
    pub common: CommonFields,
    status: String,
    /// In GiB.
    pub min_disk: i64,
    /// In MiB.
    pub min_ram: i64,
    hw_architecture: Option<String>,
    architecture: Option<String>,
}

impl AsRef<CommonFields> for ImageReply {
    fn as_ref(&self) -> &CommonFields {
        &self.common
    }
}

#[derive(Deserialize)]
struct ZoneReply {
    #[serde(rename = "zoneName")]
    name: String,
}

/// `None` if it is gone.
pub async fn image(api: &Client, id: &str) -> Result<Option<ImageReply>, ProviderError> {
    let reply = api.get(Glance, &format!("images/{id}")).await.ignore_status(&[404])?;
    Ok(reply.map(|reply| reply.read()).transpose()?)
}

/// Returns the images from which Nova would start no server.
pub async fn missing_images(api: &Client, ids: &BTreeSet<&str>) -> Result<BTreeSet<String>, ProviderError> {
    let lookups: Vec<_> = ids.iter().map(|id| image(api, id)).collect();
    let images = try_join_all(lookups).await?;
    let missing = ids.iter().zip(images).filter(|(_, image)| image.as_ref().is_none_or(|one| one.status != "active"));
    Ok(missing.map(|(id, _)| (*id).to_owned()).collect())
}

async fn zones(api: &Client, service: Service) -> Result<Vec<String>, ProviderError> {
    let zones: Vec<ZoneReply> = api.get(service, "os-availability-zone").await?.field("availabilityZoneInfo")?;
    Ok(zones.into_iter().map(|zone| zone.name).collect())
}

impl Openstack {
    pub(super) async fn find_flavors(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let mut found = CloudChoices::default();
        let mut problems = Vec::new();
        let has_volumes = self.session().await?.has(Cinder);
        for pool in self.spec.pools.iter().filter(|pool| pool.disk.is_some() && !has_volumes) {
            problems.push(format!("pool `{}`: this cloud has no volumes to boot from; remove `disk`", pool.name));
        }
        let unknown: Vec<&Pool> = self.spec.pools.iter().filter(|pool| !known.has(&notes::flavor(pool))).collect();
        if !unknown.is_empty() {
            let all: Vec<FlavorReply> = self.look_up(Nova, "flavors/detail", &[]).await?;
            for pool in unknown {
                match flavor_for(pool, &all) {
                    Ok(id) => found.set(&notes::flavor(pool), id)?,
                    Err(error) => problems.push(format!("pool `{}`: {error:#}", pool.name)),
                }
            }
        }
        require_no_problems(problems).map(|()| found)
    }

    pub(super) async fn find_images(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let pools = known.pools_without_image(&self.spec);
        let names = Vec::from_iter(pools.iter().map(|pool| image_name(pool)).collect::<BTreeSet<_>>());
        let lookups: Vec<_> = names.iter().map(|name| self.image_candidates(name)).collect();
        let candidates = join_all(lookups).await;

        let mut found = CloudChoices::default();
        let mut problems = Vec::new();
        for (name, candidates) in names.into_iter().zip(candidates) {
            let candidates = candidates?;
            for pool in pools.iter().filter(|pool| image_name(pool) == name) {
                match image_for(pool, &candidates) {
                    Ok(id) => {
                        found
                            .images
                            .insert(pool.name.clone(), PinnedImage { requested: PinnedImage::requested_by(pool), id });
                    }
                    Err(error) => problems.push(format!("pool `{}`: {error:#}", pool.name)),
                }
            }
        }
        require_no_problems(problems).map(|()| found)
    }

    /// The images with this name or id. If there are none, all, for the error to list.
    async fn image_candidates(&self, requested: &str) -> Result<Vec<ImageReply>> {
        let mut all = self.look_up(Glance, "images", &[("name", requested)]).await?;
        // A list leaves out hidden and community images, which an id still finds.
        if is_uuid(requested) {
            all.extend(image(self.api()?, requested).await.map_err(into_error)?);
        }
        if all.is_empty() { self.look_up(Glance, "images", &[]).await } else { Ok(all) }
    }

    pub(super) async fn check_zones(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let requested: Vec<&String> = self.spec.pools.iter().flat_map(|pool| &pool.zones).collect();
        let is_in_former_zone = |slot: &Slot| {
            let pool = self.spec.pool(&slot.node.pool);
            pool.zip(slot.zone.as_ref()).is_some_and(|(pool, zone)| !pool.zones.contains(zone))
        };
        let may_move_slots = known.slots.iter().any(is_in_former_zone);
        let gives_zones = may_move_slots || !known.nodes_without_slots(&self.spec, false).is_empty();
        if gives_zones && !requested.is_empty() {
            let offered = zones(self.api()?, Nova).await.map_err(into_error)?;
            if let Some(zone) = requested.into_iter().find(|zone| !offered.contains(zone)) {
                bail!("there is no zone `{zone}`; choose from: {}", offered.join(", "));
            }
        }
        Ok(CloudChoices::default())
    }

    /// Only a new cluster gets volume zones, since they would restrict where a running cluster's pods can go.
    pub(super) async fn find_volume_zones(&self, is_new: bool) -> Result<CloudChoices> {
        let mut found = CloudChoices::default();
        let pools = &self.spec.pools;
        let names_all_zones = pools.iter().all(|pool| !pool.zones.is_empty());
        if !is_new || !names_all_zones || !self.session().await?.has(Cinder) {
            return Ok(found);
        }
        let offered = zones(self.api()?, Cinder).await.ignore_status(&[403, 404]).map_err(into_error)?;
        let offered = offered.unwrap_or_default();
        if pools.iter().flat_map(|pool| &pool.zones).all(|zone| offered.contains(zone)) {
            found.set(&notes::VOLUME_ZONES, offered)?;
        }
        Ok(found)
    }
}

/// The spec's reader requires an `image` on OpenStack.
fn image_name(pool: &Pool) -> &str {
    pool.image.as_deref().unwrap_or_default()
}

fn flavor_for(pool: &Pool, all: &[FlavorReply]) -> Result<String> {
    let requested = notes::flavor_name(pool);
    let flavor = find_by_id_or_name("flavor", requested, all)?;
    ensure!(
        pool.disk.is_some() || flavor.disk != 0,
        "the flavor `{requested}` has no disk; add `disk: {{sizeGB: 30}}`"
    );
    Ok(flavor.common.id.clone())
}

fn image_for(pool: &Pool, candidates: &[ImageReply]) -> Result<String> {
    let requested = image_name(pool);
    let image = find_by_id_or_name("image", requested, candidates)?;
    ensure!(image.status == "active", "the image `{requested}` is {}; choose an active one", image.status);
    let arch = image.hw_architecture.iter().chain(&image.architecture).find_map(|name| name.parse::<Arch>().ok());
    if let Some(arch) = arch.filter(|arch| *arch != pool.arch) {
        bail!("the image `{requested}` is for {arch}; set `arch: {arch}`, or choose another");
    }
    Ok(image.common.id.clone())
}
