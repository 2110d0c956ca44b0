//! Finds a pool's image.

use keelyard_spec::{Os, Pool};
use serde_json::json;

use super::architecture;
use crate::client::filter;
use crate::{Aws, Result};

pub struct Found {
    pub id: String,
    pub boot_device: String,
}

/// The newest image that fits is meant.
pub struct Search {
    /// Anybody can publish an image of any name, so only an id needs none.
    pub owner: Option<String>,
    pub filters: Vec<(&'static str, String)>,
}

impl Search {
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
pub async fn find(aws: &Aws, pool: &Pool, pinned: Option<&str>) -> Result<std::result::Result<Found, String>> {
    let asked = pinned.or(pool.image.as_deref());
    let Search { owner, filters } = Search::of(pool, asked);
    let request = match owner {
        None => json!({"ImageId": [asked]}),
        Some(owner) => {
            let filters = Vec::from_iter(filters.iter().map(|(name, value)| filter(name, [value])));
            json!({"Owner": [owner], "Filter": filters, "MaxResults": 1000})
        }
    };
    let images = aws.client.ec2("DescribeImages", request).unless(&["InvalidAMIID"]).list("imagesSet").await?;
    let Some(image) = images.iter().max_by_key(|image| (image.text("creationDate"), image.text("name"))) else {
        let what = asked.map_or_else(|| format!("of {} for {}", pool.os, pool.arch), str::to_owned);
        return Ok(Err(format!("there is no image {what}; set `image` to an id, or to OWNER/NAME")));
    };
    let (id, boot_device) = (image.string("imageId"), image.string("rootDeviceName"));
    let boot = image.list("blockDeviceMapping").find(|one| one.text("deviceName") == boot_device);
    let least: u32 = boot.and_then(|one| one.number("ebs/volumeSize")).unwrap_or_default();
    Ok(if image.optional("architecture").is_some_and(|own| own != architecture(pool.arch)) {
        Err(format!("the image {id} is not {}; change `arch` or `image`", pool.arch))
    } else if pool.disk.as_ref().is_some_and(|disk| disk.size_gb < least) {
        Err(format!("the image {id} needs {least} GiB; raise `disk.sizeGB`"))
    } else {
        Ok(Found { id, boot_device })
    })
}
