//! The images of the add-on `monitoring`, from Debian's packages. They are built when they are first asked for.

use std::path::Path;

use anyhow::Result;
use keelyard_spec::release::{MonitoringComponent, Release};

use super::images::ImageBuilder;
use crate::job::Job;
use crate::oci::{ImageConfig, LayerFiles};
use crate::store::CacheRecord;
use crate::{elf, root};

const PACKAGES: &str = "prometheus,promtool,prometheus-node-exporter,prometheus-blackbox-exporter";
/// Much of this directory is symlinks to the files of other packages.
const WEB_PAGES: &str = "usr/share/prometheus";

pub fn images(job: &Job, release: Release) -> Result<CacheRecord> {
    root::with_unpacked(job, "monitoring", PACKAGES, |unpacked| {
        let builder = ImageBuilder::new(job, release)?;
        let mut record = CacheRecord::default();
        for part in MonitoringComponent::ALL {
            let mut top = LayerFiles::default();
            let debian_name = format!("prometheus-{}", part.name());
            let binaries = match part {
                MonitoringComponent::Prometheus => vec![("prometheus", "prometheus"), ("promtool", "promtool")],
                _ => vec![(part.binary(), debian_name.as_str())],
            };
            for (name, source) in binaries {
                builder.install(
                    &mut top,
                    &format!("usr/bin/{name}"),
                    &elf::resolve(unpacked, &format!("usr/bin/{source}"))?,
                )?;
            }
            if part == MonitoringComponent::Prometheus {
                add_tree(&mut top, unpacked, WEB_PAGES)?;
            }
            let config = ImageConfig { entrypoint: &[part.binary()], command: &[], user: "65532:65532" };
            record.images.extend([builder.build_as(part.image(release.source), &[builder.base()?, top], &config)?]);
        }
        Ok(record)
    })
}

/// Adds a directory tree. It follows symlinks, and skips dangling ones.
fn add_tree(files: &mut LayerFiles, root: &Path, path: &str) -> Result<()> {
    let Ok(source) = elf::resolve(root, path) else { return Ok(()) };
    if source.is_file() {
        files.data(path, &source);
    } else if source.is_dir() {
        for entry in fs_err::read_dir(source)? {
            add_tree(files, root, &format!("{path}/{}", entry?.file_name().display()))?;
        }
    }
    Ok(())
}
