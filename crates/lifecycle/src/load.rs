//! Loads a spec from a file or from state, and derives its blueprint.

use anyhow::Result;
use keelyard_addons::sources::{MissingSecrets, SourceInputs};
use keelyard_engine::{ClusterState, StateStore};
use keelyard_model::{Blueprint, BlueprintOptions, ClusterFacts, UserObjects};
use keelyard_spec::{Location, Parsed, Report, SourceFile, Spans, Spec, SpecContext};

use crate::downloads::{self, Downloader, LockFile, PinSelection, PinUpdate};
use crate::files::SpecFiles;
use crate::record::ClusterRecord;
use crate::{buckets, compiled_in, images, local, refuse};

/// What a spec is read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadPurpose {
    /// To build the cluster. This reads its state, even from a bucket.
    Build,
    /// Like [`Self::Build`], but the add-ons that the spec lists are not applied, so their secret values are not
    /// needed.
    BuildWithoutAddons,
    /// To check, explain, render or rehearse the spec. This contacts no bucket.
    Describe,
}

impl LoadPurpose {
    fn missing_secrets(self) -> MissingSecrets {
        match self {
            Self::Build => MissingSecrets::Refuse,
            Self::BuildWithoutAddons => MissingSecrets::UsePlaceholder,
            Self::Describe => MissingSecrets::UsePlaceholderOrSkip,
        }
    }
}

/// A spec that has passed every check, with all the files that it names.
pub struct LoadedSpec {
    pub blueprint: Blueprint,
    /// All warnings, including the blueprint's.
    pub warnings: Report,
    /// The nodes' addresses and pod ranges, if the cluster exists.
    pub cluster_facts: Option<ClusterFacts>,
    pub(crate) user_objects: UserObjects,
    pub(crate) files: SpecFiles,
    /// Whether a placeholder may stand for a secret value, so that the add-ons must not be applied.
    pub(crate) may_have_placeholders: bool,
    /// The spec that state held when this one was checked against it.
    pub(crate) previous: Option<Spec>,
}

impl LoadedSpec {
    /// Loads the proxy's login for a spec from state.
    /// The stored spec lacks it, because state keeps it among the secrets.
    pub async fn load_proxy_login(&mut self, passphrase: Option<String>) -> Result<()> {
        let spec = self.blueprint.spec();
        if spec.kubernetes.proxy.as_ref().is_some_and(|proxy| proxy.credentials_file.is_none()) {
            let stored: Option<SpecFiles> = state(&spec.state, &spec.name, passphrase)?.read().await?;
            self.files.proxy_logins = stored.unwrap_or_default().proxy_logins;
        }
        Ok(())
    }
}

/// Checks a spec, its add-ons and its files, against the cluster as it was last applied if it exists.
/// It changes only the cache and the lock file, and reads state in a bucket only to build.
/// The error may be a [`Report`], with all that is wrong.
pub async fn load(
    file: &SourceFile,
    context: &SpecContext,
    purpose: LoadPurpose,
    downloader: &Downloader,
) -> Result<LoadedSpec> {
    Ok(load_and_pin(file, context, purpose, PinSelection::Nothing, downloader).await?.0)
}

/// Moves the pins of these add-ons, or of all if none is named, unless the spec then fails its checks.
pub async fn update_pins(
    file: &SourceFile,
    context: &SpecContext,
    addons: &[String],
    downloader: &Downloader,
) -> Result<(LoadedSpec, Vec<PinUpdate>)> {
    let update = if addons.is_empty() { PinSelection::All } else { PinSelection::Only(addons) };
    load_and_pin(file, context, LoadPurpose::Describe, update, downloader).await
}

async fn load_and_pin(
    file: &SourceFile,
    context: &SpecContext,
    purpose: LoadPurpose,
    update: PinSelection<'_>,
    downloader: &Downloader,
) -> Result<(LoadedSpec, Vec<PinUpdate>)> {
    let identity = keelyard_spec::identify(file, context)?;
    let reads_state = purpose != LoadPurpose::Describe || matches!(identity.state, Location::Directory(_));
    let previous =
        if reads_state { state(&identity.state, &identity.name, None)?.read::<ClusterRecord>().await? } else { None };
    load_with(file, context, purpose, update, downloader, previous).await
}

/// Like [`load`], against a record that state does not hold yet. It needs no secret value of an add-on.
pub(crate) async fn load_after(
    file: &SourceFile,
    context: &SpecContext,
    record: ClusterRecord,
    downloader: &Downloader,
) -> Result<LoadedSpec> {
    Ok(load_with(file, context, LoadPurpose::BuildWithoutAddons, PinSelection::Nothing, downloader, Some(record))
        .await?
        .0)
}

async fn load_with(
    file: &SourceFile,
    context: &SpecContext,
    purpose: LoadPurpose,
    update: PinSelection<'_>,
    downloader: &Downloader,
    previous: Option<ClusterRecord>,
) -> Result<(LoadedSpec, Vec<PinUpdate>)> {
    let parsed = keelyard_spec::parse_allowing_errors(
        file,
        context,
        previous.as_ref().map(ClusterRecord::baseline_spec).as_ref(),
    )?;
    let Parsed { mut spec, spans, mut report } = parsed;
    update.check_names(&spec, &mut report);
    if purpose != LoadPurpose::Describe {
        compiled_in::check(&spec, &spans, &mut report);
    }
    let mut lock = LockFile::beside(file, context, &spec.name);
    let mut resolved = downloads::resolve(&mut spec, &spans, Some(&mut lock), update, downloader, &mut report).await;
    resolved.inputs.missing_secrets = purpose.missing_secrets();
    let loaded = complete(&spec, &spans, &resolved.inputs, report, previous)?;
    resolved.save(&lock, downloader)?;
    Ok((loaded, resolved.updates(&lock, update)))
}

/// Like [`load`], for the spec that a cluster was last applied with.
pub async fn load_stored(
    location: &Location,
    name: &str,
    purpose: LoadPurpose,
    downloader: &Downloader,
) -> Result<LoadedSpec> {
    let record = record_of(&state(location, name, None)?, location).await?;
    let mut spec = record.spec_for_repairs();
    let spans = Spans::none();
    let mut report = Report::new();
    if purpose != LoadPurpose::Describe {
        compiled_in::check(&spec, &spans, &mut report);
    }
    let mut resolved =
        downloads::resolve(&mut spec, &spans, None, PinSelection::Nothing, downloader, &mut report).await;
    resolved.inputs.missing_secrets = purpose.missing_secrets();
    Ok(complete(&spec, &spans, &resolved.inputs, report, Some(record))?)
}

fn complete(
    spec: &Spec,
    spans: &Spans,
    inputs: &SourceInputs,
    mut report: Report,
    previous: Option<ClusterRecord>,
) -> Result<LoadedSpec, Report> {
    // After an error the spec holds placeholder values, in which the ledger would find conflicts that do not exist.
    let is_valid = !report.has_errors();

    keelyard_model::flags::check(spec, previous.is_some(), spans, &mut report);
    let files = SpecFiles::read(spec, spans, &mut report);
    images::check(spec, spans, &mut report);
    check_mounts(spec, spans, &mut report);
    let user_objects = keelyard_addons::sources::read(spec, spans, inputs, &mut report);
    if !is_valid {
        return Err(report);
    }
    let options = BlueprintOptions { cluster_exists: previous.is_some(), ..BlueprintOptions::default() };
    let blueprint = match Blueprint::with_options(spec, spans, user_objects.clone(), options) {
        Ok(blueprint) => blueprint,
        Err(errors) => {
            report.extend(errors);
            return Err(report);
        }
    };
    report.extend(blueprint.warnings().clone());
    if report.has_errors() {
        return Err(report);
    }
    Ok(LoadedSpec {
        blueprint,
        warnings: report,
        cluster_facts: previous.as_ref().map(|record| record.cluster_facts()),
        user_objects,
        files,
        may_have_placeholders: inputs.missing_secrets != MissingSecrets::Refuse,
        previous: previous.as_ref().map(ClusterRecord::baseline_spec),
    })
}

fn check_mounts(spec: &Spec, spans: &Spans, report: &mut Report) {
    // The spec's parser leaves an empty path in place of one that it has rejected.
    for (index, mount) in spec.mounts().iter().enumerate().filter(|(_, mount)| mount.from.is_absolute()) {
        let field = format!("provider.local.mounts[{index}].from");
        if let Err(error) = local::require_shareable(&mount.from) {
            let fix = "name a directory of yours that exists, relative to the file that names it";
            report.error(format!("{error:#}")).field(spans, &field, "").fix(fix);
        } else if matches!(&spec.state, Location::Directory(state) if state.starts_with(&mount.from)) {
            let message = format!("{} holds the cluster's state, so pods can read its keys", mount.from.display());
            report.warning(message).field(spans, &field, "").fix("mount a directory below it, or move `state`");
        }
    }
}

pub(crate) fn store(location: &Location) -> Result<StateStore> {
    match buckets::open(location) {
        Ok(store) => Ok(store),
        Err(error) => refuse!("{error:#}"),
    }
}

pub(crate) fn state(location: &Location, name: &str, passphrase: Option<String>) -> Result<ClusterState> {
    match store(location)?.with_passphrase(passphrase).cluster(name) {
        Ok(state) => Ok(state),
        Err(error) => refuse!("{error:#}"),
    }
}

pub(crate) async fn record_of(state: &ClusterState, location: &Location) -> Result<ClusterRecord> {
    let Some(mut record) = state.read::<ClusterRecord>().await? else {
        let others = store(location)?.list().await?;
        let hint = if others.is_empty() {
            "`keelyard apply` creates one, and `keelyard adopt` or `keelyard restore` rebuilds state that was lost"
                .into()
        } else {
            format!("it has {}", others.join(", "))
        };
        refuse!("there is no cluster {} in {location}; {hint}", state.name());
    };
    // The directory may have been moved, or carried to another machine.
    record.spec.state = location.clone();
    if let Some(attempted) = &mut record.attempted_spec {
        attempted.state = location.clone();
    }
    Ok(record)
}
