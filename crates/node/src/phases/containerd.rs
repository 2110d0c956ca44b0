//! Installs and configures containerd, and imports the node's images.

use anyhow::{Result, bail};
use keelyard_engine::Action;
use keelyard_model::node_files::{paths, units};
use keelyard_protocol::RuntimeChoice;
use keelyard_spec::release::CoreImage;
use keelyard_spec::{BundleSource, Version};

use super::containerd_config::{self, DesiredConfig, REGISTRIES};
use super::containerd_unit::{self, CONFIG, DROP_IN};
use super::run::PhaseRun;
use super::{image_archives, install, join_service, proxy, registry_diff, service_roll, unit};
use crate::machine::files::{PUBLIC, SECRET};
use crate::machine::health::SystemService;
use crate::machine::journal::JournalEntry;
use crate::machine::runtime::{self, CONTAINERD_SOCKET, Containerd};
use crate::machine::systemd;

/// The first containerd that reads `bin_dirs`.
const HAS_BIN_DIRS: Version = Version::new(2, 1, 0);

fn is_bundled(run: &PhaseRun) -> bool {
    matches!(run.setup.runtime, RuntimeChoice::Bundled)
        || run.disk.journal.created(systemd::unit_path(units::CONTAINERD))
}

/// The socket that the node uses, or will use once its runtime is installed.
pub fn socket(run: &PhaseRun) -> Result<String> {
    if let RuntimeChoice::Socket(socket) = &run.setup.runtime {
        return Ok(socket.clone());
    }
    if let Some(recorded) = runtime::recorded_cri_socket(&run.disk)? {
        return Ok(recorded);
    }
    match runtime::listening().as_slice() {
        found if found.is_empty() || is_bundled(run) => Ok(CONTAINERD_SOCKET.to_owned()),
        found => runtime::only(found),
    }
}

pub async fn runtime(run: &mut PhaseRun<'_>) -> Result<()> {
    let socket = socket(run)?;
    if !runtime::is_system_containerd(&socket) {
        if !run.setup.registries.is_empty() {
            bail!("`registries` needs the machine's containerd, not {socket}; set the mirrors in that runtime instead");
        }
        return Ok(());
    }
    service_roll::converge(run, SystemService::Containerd, write_files).await
}

fn write_files(run: &mut PhaseRun) -> Result<Vec<String>> {
    let host_unit = if is_bundled(run) { None } else { systemd::installed(units::CONTAINERD) };
    let mut inputs = vec![CONFIG.to_owned()];
    match &host_unit {
        Some(path) => {
            let is_unit_entry = |entry: &JournalEntry| matches!(entry, JournalEntry::PreExistingUnit { .. });
            if !run.disk.journal.entries().iter().any(is_unit_entry) {
                let active = systemd::is_active(units::CONTAINERD);
                run.disk.journal.add(JournalEntry::PreExistingUnit { unit: units::CONTAINERD.into(), active })?;
            }
            unit::enable(run, units::CONTAINERD, path)?;
        }
        None => {
            for directory in ["/var/lib/containerd", "/run/containerd", "/opt/containerd"] {
                run.disk.journal.before_populating(directory.as_ref())?;
            }
            // containerd creates this directory when it starts.
            run.disk.journal.before_creating(paths::CNI_CONFIG.as_ref())?;
            for binary in ["containerd", "containerd-shim-runc-v2", "runc"] {
                inputs.push(install::link(run, binary)?);
            }
            unit::install(run, units::CONTAINERD, &units::containerd(&run.outcome.facts.conditions))?;
        }
    }

    let (config, directory) = prepare_config(run, host_unit.as_deref(), &mut inputs)?;
    let has_logins = run.setup.registries.values().any(|registry| registry.login.is_some());
    let setup = run.setup;
    let describe = |old: Option<&str>| registry_diff::of_logins(old.unwrap_or_default(), &config, &setup.registries);
    run.put_with_fields(CONFIG, &config, if has_logins { SECRET } else { PUBLIC }, describe)?;
    registries(run, directory.as_deref().unwrap_or(REGISTRIES))?;
    inputs.extend(proxy::configure(run, units::CONTAINERD)?);
    Ok(inputs)
}

/// Returns the config's text and the host's own registry directory, and makes sure that the unit reads that config.
fn prepare_config(
    run: &mut PhaseRun,
    host_unit: Option<&str>,
    inputs: &mut Vec<String>,
) -> Result<(String, Option<String>)> {
    let release = run.setup.node.release();
    let conditions = run.outcome.facts.conditions.clone();
    let setup = run.setup;
    let mut wanted = DesiredConfig {
        pause_image: release.image(CoreImage::Pause),
        conditions: &conditions,
        registries: &setup.registries,
        uses_bin_dirs: false,
    };
    let (mut before, version) = match host_unit {
        // Each run starts from the host's original file, so that a setting which leaves the spec disappears.
        Some(_) => (run.disk.journal.original(CONFIG)?.unwrap_or_default(), 2),
        None => (String::new(), if release.containerd.major >= 2 { 3 } else { 2 }),
    };

    // A node keeps the config of an earlier keelyard until containerd must restart anyway, so that upgrading keelyard
    // rolls no node. The exception is a unit that reads another file, because it ignores `registries`.
    let may_be_ignoring_registries = host_unit.is_some() && !setup.registries.is_empty();
    if unit::was_ever_started(run, units::CONTAINERD)?
        && run.disk.read(DROP_IN)?.is_none()
        && !may_be_ignoring_registries
        && let Ok(previous) = containerd_config::edit(&before, version, &wanted)
        && run.disk.text(CONFIG)?.as_ref() == Some(&previous.0)
    {
        return Ok(previous);
    }

    wanted.uses_bin_dirs = host_unit.is_none() && release.containerd >= HAS_BIN_DIRS;
    let other_config = match host_unit {
        Some(unit_path) => containerd_unit::other_config(unit_path)?,
        None => None,
    };
    match other_config {
        Some(other) => {
            let text = run.disk.text(&other.path)?.unwrap_or_default();
            before = containerd_config::moved_from(&other.path, &text)?;
            containerd_unit::redirect(run, &other)?;
            inputs.push(DROP_IN.to_owned());
        }
        None => run.remove(DROP_IN)?,
    }
    let (config, directory) = containerd_config::edit(&before, version, &wanted)?;
    Ok((super::takeover::keep_cni_directories(run, &before, config)?, directory))
}

/// containerd reads these files at each pull, so they need no restart.
fn registries(run: &mut PhaseRun, directory: &str) -> Result<()> {
    let mut files = Vec::new();
    for (host, registry) in &run.setup.registries {
        files.extend(containerd_config::host_files(directory, host, registry));
    }
    let mut dropped = Vec::new();
    for path in run.disk.journal.entries().iter().filter_map(JournalEntry::path) {
        let name = path.to_string_lossy().into_owned();
        let is_wanted = files.iter().any(|(kept, _)| *kept == name) || run.setup.pool.files.contains_key(&name);
        if path.starts_with(directory) && path.is_file() && !is_wanted {
            dropped.push(name);
        }
    }
    for path in dropped {
        match run.disk.journal.original(&path)? {
            Some(text) => put_host_file(run, &path, &text)?,
            None => remove_host_file(run, &path)?,
        }
    }
    files.iter().try_for_each(|(path, text)| put_host_file(run, path, text))
}

fn put_host_file(run: &mut PhaseRun, path: &str, text: &str) -> Result<()> {
    run.put_with_fields(path, text, PUBLIC, |old| registry_diff::of_host_file(path, old, Some(text)))
}

fn remove_host_file(run: &mut PhaseRun, path: &str) -> Result<()> {
    let fields = registry_diff::of_host_file(path, run.disk.text(path)?.as_deref(), None);
    let action = run.disk.remove(path)?;
    run.record_change(action, "file", path, fields);
    Ok(())
}

pub fn images(run: &mut PhaseRun) -> Result<()> {
    let socket = socket(run)?;
    let Some(containerd) = Containerd::at(&socket) else {
        if !run.setup.image_archives.is_empty() {
            bail!("only containerd can import the spec's `images`; with {socket}, put them in a registry");
        }
        if run.setup.node.kubernetes.source == BundleSource::Packages || run.setup.builtin_port.is_some() {
            bail!(
                "only containerd can import the bundle's images; with {socket}, use `source: upstream` and another `cni`"
            );
        }
        return Ok(());
    };
    if !runtime::is_listening(&socket) {
        // On a machine that is still booting, systemd is about to start containerd.
        systemd::await_start(units::CONTAINERD);
    }
    let is_running = containerd.is_listening();
    let present = if is_running {
        containerd.bundled()?
    } else if run.is_dry_run() {
        Vec::new()
    } else {
        bail!("containerd does not answer at {socket}; start it, or run the phase machine/runtime");
    };
    let setup = run.setup;
    for (reference, sha256) in setup.images.iter().filter(|(reference, _)| !present.contains(reference)) {
        let archive = run.blob(sha256)?;
        if let Some(permit) = run.permit() {
            containerd.import(permit, &archive, "bundle")?;
        }
        run.record_change(Some(Action::Create), "image", reference, Vec::new());
    }
    image_archives::import(run, &containerd, is_running)?;
    let offered = join_service::offered_blobs(run);
    for sha256 in setup.archives().filter(|sha256| !offered.contains(*sha256)) {
        run.disk.remove_unjournaled(paths::stored(sha256))?;
    }
    Ok(())
}

pub fn remove_former_images(run: &mut PhaseRun) -> Result<()> {
    // This cleanup is not shown in a plan, and is skipped if no runtime is running.
    let Some(permit) = run.permit() else { return Ok(()) };
    let socket = socket(run).ok().filter(|socket| runtime::is_listening(socket));
    let Some(containerd) = socket.as_deref().and_then(Containerd::at) else { return Ok(()) };
    let is_wanted = |(name, _): &(String, String)| run.setup.images.contains_key(name);
    let named = containerd.images_from("bundle")?.into_iter().filter(|(name, _)| !name.starts_with("sha256:"));
    let (kept, previous): (Vec<_>, Vec<_>) = named.partition(is_wanted);
    if previous.is_empty() { Ok(()) } else { containerd.remove_images(permit, &previous, &kept) }
}
