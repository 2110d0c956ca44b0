//! Where images are looked up.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use keelyard_cloud::reply::number;
use keelyard_engine::ProviderError;
use keelyard_spec::{Arch, Os};
use serde::Deserialize;

use crate::Gce;
use crate::api::{Compute, Link, ignore_forbidden};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageReply {
    pub self_link: Link,
    pub architecture: Option<String>,
    #[serde(deserialize_with = "number")]
    pub disk_size_gb: u32,
    deprecated: Option<Deprecation>,
    #[serde(default)]
    guest_os_features: Vec<Feature>,
}

#[derive(Deserialize)]
struct Deprecation {
    state: Option<String>,
}

#[derive(Deserialize)]
struct Feature {
    r#type: String,
}

impl ImageReply {
    pub fn supports_uefi(&self) -> bool {
        self.guest_os_features.iter().any(|feature| feature.r#type == "UEFI_COMPATIBLE")
    }

    /// An image that is only `DEPRECATED` still works.
    fn is_usable(&self) -> bool {
        let state = self.deprecated.as_ref().and_then(|deprecation| deprecation.state.as_deref());
        !matches!(state, Some("OBSOLETE" | "DELETED"))
    }
}

impl Gce {
    /// An image that the operator may not read is not known to be gone.
    pub(crate) async fn unusable_images(&self, images: &BTreeSet<&str>) -> Result<BTreeSet<String>, ProviderError> {
        let checks: Vec<_> = images.iter().map(|image| self.if_unusable(image)).collect();
        Ok(try_join_all(checks).await?.into_iter().flatten().collect())
    }

    async fn if_unusable(&self, image: &str) -> Result<Option<String>, ProviderError> {
        let is_gone = matches!(ignore_forbidden(self.find_image(image).await)?, Some(None));
        Ok(is_gone.then(|| image.to_owned()))
    }

    /// `None` if no machine can be created from it.
    pub(crate) async fn find_image(&self, image: &str) -> Result<Option<ImageReply>, ProviderError> {
        let Some(path) = image_path(self.project.id(), image) else { return Ok(None) };
        Ok(self.api.find(Compute.get(path)).await?.filter(ImageReply::is_usable))
    }
}

/// The family of an OS's official images.
pub fn family(os: Os, arch: Arch) -> String {
    let (project, family, amd64) = match os {
        Os::Debian => ("debian-cloud", "debian-13", ""),
        Os::Ubuntu => ("ubuntu-os-cloud", "ubuntu-2404-lts", "-amd64"),
        Os::Flatcar => ("kinvolk-public", "flatcar-stable", ""),
        Os::FedoraCoreos => ("fedora-coreos-cloud", "fedora-coreos-stable", ""),
    };
    format!("projects/{project}/global/images/family/{family}{}", if arch == Arch::Arm64 { "-arm64" } else { amd64 })
}

/// The path at which to look up a pool's `image`, or `None` if the name is not valid.
pub fn image_path(own_project: &str, image: &str) -> Option<String> {
    let partial = Link::from(image.to_owned());
    let steps: Vec<&str> = partial.path().split('/').collect();
    let (project, rest) = match &steps[..] {
        ["projects", project, "global", "images", rest @ ..] => (*project, rest),
        ["global", "images", rest @ ..] | rest @ (["family", _] | [_]) => (own_project, rest),
        [project, rest @ ..] => (*project, rest),
        [] => return None,
    };
    let is_plain = |step: &&str| {
        step.starts_with(|c: char| c.is_ascii_lowercase())
            && step.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c))
    };
    let is_valid = matches!(rest, [_] | ["family", _]) && rest.iter().chain([&project]).all(is_plain);
    is_valid.then(|| format!("projects/{project}/global/images/{}", rest.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_an_image_means_the_same() {
        let full = "https://www.googleapis.com/compute/v1/projects/own/global/images/gold";
        for image in ["gold", "own/gold", "global/images/gold", "projects/own/global/images/gold", full] {
            assert_eq!(image_path("own", image).unwrap(), "projects/own/global/images/gold");
        }
        assert_eq!(image_path("own", "family/gold").unwrap(), "projects/own/global/images/family/gold");
        assert_eq!(image_path("own", "shop/family/gold").unwrap(), "projects/shop/global/images/family/gold");
        for image in ["", "a/b/c", "../gold", "gold?x", "shop/"] {
            assert_eq!(image_path("own", image), None, "{image}");
        }
    }
}
