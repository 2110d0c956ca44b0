//! Images that hold the programs of one conda-forge package. Each is built when it is first asked for.

use anyhow::Result;
use keelyard_spec::release::{self, REDIS_IMAGE, REDIS_VERSION, Release, TRAEFIK_VERSION};
use keelyard_spec::{Source, Version};

use super::conda::Package;
use super::images::Workshop;
use crate::job::Job;
use crate::oci::{Config, Files};
use crate::store::Record;

const NON_ROOT: &str = "65532:65532";

pub struct OnDemand {
    reference: String,
    pub package: &'static str,
    pub version: Version,
    programs: &'static [&'static str],
    config: Config<'static>,
}

fn all() -> [OnDemand; 2] {
    [
        OnDemand {
            reference: release::traefik_image(Source::Packages),
            package: "traefik",
            version: TRAEFIK_VERSION,
            programs: &["traefik"],
            config: Config { entrypoint: &["traefik"], command: &[], user: NON_ROOT },
        },
        OnDemand {
            reference: REDIS_IMAGE.to_owned(),
            package: "redis-server",
            version: REDIS_VERSION,
            programs: &["redis-server", "redis-cli"],
            config: Config { entrypoint: &[], command: &["redis-server"], user: NON_ROOT },
        },
    ]
}

impl OnDemand {
    pub fn find(reference: &str) -> Option<Self> {
        all().into_iter().find(|image| image.reference == reference)
    }

    pub fn build(&self, job: &Job, release: Release) -> Result<Record> {
        let programs = Package::find(self.package, self.version)?.programs(job, self.programs)?;
        let workshop = Workshop::new(job, release)?;
        let _task = job.task(&format!("building the {} image", self.package), None);
        let mut top = Files::default();
        for (name, (file, _)) in &programs {
            workshop.install(&mut top, &format!("usr/local/bin/{name}"), file.path())?;
        }
        let mut record = Record::default();
        record.images.extend([workshop.build_as(self.reference.clone(), &[workshop.base()?, top], &self.config)?]);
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
