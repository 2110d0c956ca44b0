//! Finds a pool's image.

use std::collections::BTreeSet;

use keelyard_spec::{Os, Pool};
use serde::Deserialize;
use serde_json::json;

use super::architecture;
use crate::Result;
use crate::api::{Client, filter};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    image_id: String,
    image_state: String,
    name: Option<String>,
    creation_date: Option<String>,
    architecture: Option<String>,
    root_device_name: Option<String>,
    block_device_mapping: Vec<Device>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    device_name: Option<String>,
    #[serde(rename = "ebs/volumeSize")]
    size_gb: Option<u32>,
}

pub struct ResolvedImage {
    pub id: String,
    pub boot_device: String,
}

/// A search for images, of which the newest match is used.
pub struct ImageSearch {
    /// Anybody can publish an image of any name, so only a search by id may lack an owner.
    pub owner: Option<String>,
    pub filters: Vec<(&'static str, String)>,
}

impl ImageSearch {
    /// `image` is an id, `OWNER/NAME`, or the name of one of the account's own. A name may have `*`.
    pub fn of(pool: &Pool, image: Option<&str>) -> Self {
        let (owner, field, value) = match (image, pool.os) {
            (Some(id), _) if id.starts_with("ami-") => {
                return Self { owner: None, filters: vec![("image-id", id.into())] };
            }
            (Some(image), _) => match image.split_once('/') {
                Some((owner, name)) if is_owner(owner) => (owner, "name", name.to_owned()),
                _ => ("self", "name", image.to_owned()),
            },
            // The date tells the releases from `debian-13-backports-…`.
            (None, Os::Debian) => ("136693071363", "name", format!("debian-13-{}-2*", pool.arch)),
            (None, Os::Ubuntu) => {
                ("099720109477", "name", format!("ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{}-server-*", pool.arch))
            }
            (None, Os::Flatcar) => ("075585003325", "name", "Flatcar-stable-*".to_owned()),
            (None, Os::FedoraCoreos) => ("125523088429", "description", "Fedora CoreOS stable *".to_owned()),
        };
        let filters =
            vec![(field, value), ("architecture", architecture(pool.arch).into()), ("state", "available".into())];
        Self { owner: Some(owner.to_owned()), filters }
    }
}

fn is_owner(text: &str) -> bool {
    ["self", "amazon", "aws-marketplace"].contains(&text)
        || text.len() == 12 && text.bytes().all(|c| c.is_ascii_digit())
}

/// The image, or why the pool cannot have it.
pub async fn find(
    client: &Client,
    pool: &Pool,
    pinned: Option<&str>,
) -> Result<std::result::Result<ResolvedImage, String>> {
    let requested = pinned.or(pool.image.as_deref());
    let ImageSearch { owner, filters } = ImageSearch::of(pool, requested);
    let request = match owner {
        None => json!({"ImageId": [requested]}),
        Some(owner) => {
            let filters = Vec::from_iter(filters.iter().map(|(name, value)| filter(name, [value])));
            json!({"Owner": [owner], "Filter": filters, "MaxResults": 1000})
        }
    };
    let images: Vec<Reply> =
        client.ec2("DescribeImages", request).ignore_errors(&["InvalidAMIID"]).list("imagesSet").await?;
    let Some(image) = images.into_iter().max_by_key(|image| (image.creation_date.clone(), image.name.clone())) else {
        let what = requested.map_or_else(|| format!("of {} for {}", pool.os, pool.arch), str::to_owned);
        return Ok(Err(format!("there is no image {what}; set `image` to an id, or to OWNER/NAME")));
    };
    let id = image.image_id;
    let Some(boot_device) = image.root_device_name else {
        return Ok(Err(format!("the image {id} has no boot disk; choose another `image`")));
    };
    let boot = image.block_device_mapping.iter().find(|device| device.device_name.as_ref() == Some(&boot_device));
    let min_size_gb = boot.and_then(|device| device.size_gb).unwrap_or(0);
    if image.architecture.is_some_and(|own| own != architecture(pool.arch)) {
        return Ok(Err(format!("the image {id} is not {}; change `arch` or `image`", pool.arch)));
    }
    if pool.disk.as_ref().is_some_and(|disk| disk.size_gb < min_size_gb) {
        return Ok(Err(format!("the image {id} needs {min_size_gb} GiB; raise `disk.sizeGB`")));
    }
    Ok(Ok(ResolvedImage { id, boot_device }))
}

/// Returns the ids from which nothing can be launched. A deprecated image still launches, but is hidden by default.
pub async fn missing(client: &Client, ids: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
    // With a filter in place of the ids, one image that is gone does not fail the call.
    let request = json!({"Filter": [filter("image-id", ids)], "IncludeDeprecated": true});
    let images: Vec<Reply> = client.ec2("DescribeImages", request).list("imagesSet").await?;
    let is_available = |id: &str| images.iter().any(|image| image.image_id == id && image.image_state == "available");
    Ok(ids.iter().filter(|id| !is_available(id)).map(|id| (*id).to_owned()).collect())
}
