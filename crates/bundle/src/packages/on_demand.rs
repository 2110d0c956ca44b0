//! Images that hold the binaries of one conda-forge package. Each is built when it is first asked for.

use anyhow::Result;
use keelyard_spec::release::{self, REDIS_IMAGE, REDIS_VERSION, Release, TRAEFIK_VERSION};
use keelyard_spec::{BundleSource, Version};

use super::conda::Package;
use super::images::ImageBuilder;
use crate::job::Job;
use crate::oci::{ImageConfig, LayerFiles};
use crate::store::CacheRecord;

const NON_ROOT: &str = "65532:65532";

pub struct OnDemandImage {
    reference: String,
    pub package: &'static str,
    pub version: Version,
    binaries: &'static [&'static str],
    config: ImageConfig<'static>,
}

fn all() -> [OnDemandImage; 2] {
    [
        OnDemandImage {
            reference: release::traefik_image(BundleSource::Packages),
            package: "traefik",
            version: TRAEFIK_VERSION,
            binaries: &["traefik"],
            config: ImageConfig { entrypoint: &["traefik"], command: &[], user: NON_ROOT },
        },
        OnDemandImage {
            reference: REDIS_IMAGE.to_owned(),
            package: "redis-server",
            version: REDIS_VERSION,
            binaries: &["redis-server", "redis-cli"],
            config: ImageConfig { entrypoint: &[], command: &["redis-server"], user: NON_ROOT },
        },
    ]
}

impl OnDemandImage {
    pub fn find(reference: &str) -> Option<Self> {
        all().into_iter().find(|image| image.reference == reference)
    }

    pub fn build(&self, job: &Job, release: Release) -> Result<CacheRecord> {
        let binaries = Package::find(self.package, self.version)?.binaries(job, self.binaries)?;
        let builder = ImageBuilder::new(job, release)?;
        let _task = job.task(&format!("building the {} image", self.package), None);
        let mut top = LayerFiles::default();
        for (name, (file, _)) in &binaries {
            builder.install(&mut top, &format!("usr/local/bin/{name}"), file.path())?;
        }
        let mut record = CacheRecord::default();
        record.images.extend([builder.build_as(self.reference.clone(), &[builder.base()?, top], &self.config)?]);
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_image_has_a_pinned_package() {
        for image in all() {
            Package::find(image.package, image.version).unwrap();
        }
    }
}
