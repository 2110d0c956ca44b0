//! The images of the add-on `monitoring`, from Debian's packages. They are built when they are first asked for.

use std::path::Path;

use anyhow::Result;
use keelyard_spec::release::{MonitoringPart, Release};

use super::images::Workshop;
use crate::job::Job;
use crate::oci::{Config, Files};
use crate::store::Record;
use crate::{elf, root};

const PACKAGES: &str = "prometheus,promtool,prometheus-node-exporter,prometheus-blackbox-exporter";
/// Much of it is links to the files of other packages.
const WEB_PAGES: &str = "usr/share/prometheus";

pub fn images(job: &Job, release: Release) -> Result<Record> {
    root::with_unpacked(job, "monitoring", PACKAGES, |unpacked| {
        let (workshop, mut record) = (Workshop::new(job, release)?, Record::default());
        for part in MonitoringPart::ALL {
            let (mut top, debians) = (Files::default(), format!("prometheus-{}", part.name()));
            let programs = match part {
                MonitoringPart::Prometheus => vec![("prometheus", "prometheus"), ("promtool", "promtool")],
                _ => vec![(part.program(), debians.as_str())],
            };
            for (name, source) in programs {
                workshop.install(
                    &mut top,
                    &format!("usr/bin/{name}"),
                    &elf::resolve(unpacked, &format!("usr/bin/{source}"))?,
                )?;
            }
            if part == MonitoringPart::Prometheus {
                add_tree(&mut top, unpacked, WEB_PAGES)?;
            }
            let config = Config { entrypoint: &[part.program()], command: &[], user: "65532:65532" };
            record.images.extend([workshop.build_as(part.image(release.source), &[workshop.base()?, top], &config)?]);
        }
        Ok(record)
    })
}

/// Follows links, and leaves out those that lead nowhere.
fn add_tree(files: &mut Files, root: &Path, path: &str) -> Result<()> {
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
