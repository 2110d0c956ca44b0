//! Pins and downloads what a spec's add-ons need, before they are read.
//!
//! The pins also go into the spec, and with it into state. So a command that has only the stored spec needs neither the
//! lock file nor, while the cache has the files, the network.

mod lock;
mod logins;
mod renderers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use keelyard_addons::sources::{self, SourceInputs};
use keelyard_bundle::{Cache, DigestChanged, Progress};
use keelyard_spec::{Addon, InvalidValue, Pin, RemoteSource, Report, Spans, Spec, suggest};

pub(crate) use self::lock::LockFile;
use self::lock::PinEntry;
pub(crate) use self::renderers::needed_by as renderer_of;
use crate::CommandContext;

const CONCURRENT_DOWNLOADS: usize = 6;

/// What it takes to download add-ons' charts and manifests.
#[derive(Clone)]
pub struct Downloader {
    /// The error says why there is no cache, which matters only to a spec that downloads something.
    pub cache: Result<Cache, String>,
    pub progress: Arc<dyn Progress>,
    /// The timeout of each download.
    pub timeout: Duration,
    /// Where Helm's and Docker's logins are looked for.
    pub home: Option<PathBuf>,
    /// The uid and gid of the user who ran sudo. A new lock file gets this owner.
    pub owner: Option<(u32, u32)>,
}

impl Downloader {
    pub fn of(tools: &CommandContext) -> Self {
        Self {
            cache: Ok(tools.cache.clone()),
            progress: tools.progress(),
            timeout: tools.timeout,
            home: std::env::home_dir(),
            owner: tools.owner,
        }
    }

    fn cache(&self) -> Result<&Cache> {
        self.cache.as_ref().map_err(|cause| anyhow!("{cause}"))
    }
}

/// The add-ons whose pins are to be updated.
#[derive(Clone, Copy)]
pub(crate) enum PinSelection<'a> {
    Nothing,
    All,
    Only(&'a [String]),
}

impl PinSelection<'_> {
    /// Refuses the names that the spec does not have.
    pub fn check_names(self, spec: &Spec, report: &mut Report) {
        let Self::Only(names) = self else { return };
        let known: Vec<&str> = spec.addons.iter().map(|addon| addon.name.as_str()).collect();
        for name in names.iter().filter(|name| !known.contains(&name.as_str())) {
            let fix = match suggest(name, known.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "name an entry of the spec's `addons`, or none to update them all".to_owned(),
            };
            report.error(format!("the spec has no add-on `{}`", name.escape_debug())).fix(fix);
        }
    }

    fn covers(self, addon: &str) -> bool {
        match self {
            Self::Nothing => false,
            Self::All => true,
            Self::Only(names) => names.iter().any(|name| name == addon),
        }
    }
}

/// One download of an add-on that was to be updated.
#[derive(Clone, Debug)]
pub struct PinUpdate {
    pub addon: String,
    /// `None` if it had no pin.
    pub before: Option<Pin>,
    pub after: Pin,
}

pub(crate) struct ResolvedDownloads {
    pub inputs: SourceInputs,
    /// What the lock file is to hold for this spec.
    entries: Vec<PinEntry>,
}

/// One download, and what is known of it beforehand.
struct RequiredDownload {
    /// The add-on's position in the spec.
    index: usize,
    remote: RemoteSource,
    pinned: Option<Pin>,
    is_pinned_in_spec: bool,
}

/// Gives every add-on its pins, and fetches its downloads and renderers into the cache. Errors go to `report`.
///
/// A spec that has errors already causes no download. A stored spec has no `lock`, and can get no new pin.
pub(crate) async fn resolve(
    spec: &mut Spec,
    spans: &Spans,
    mut lock: Option<&mut LockFile>,
    update: PinSelection<'_>,
    downloader: &Downloader,
    report: &mut Report,
) -> ResolvedDownloads {
    let mut needs = required_downloads(spec);
    let uses_lock = !matches!(update, PinSelection::Nothing) || needs.iter().any(|need| !need.is_pinned_in_spec);
    if let Some(lock) = lock.as_mut() {
        if uses_lock {
            if let Err(error) = lock.read() {
                report.error(format!("{error:#}"));
            }
        } else if needs.is_empty() {
            // The file is read only to drop the pins of removed add-ons, so a damaged file must not fail the command.
            let _ = lock.read();
        }
    }
    let lock = lock.as_deref();
    for need in needs.iter().filter(|need| need.is_pinned_in_spec && update.covers(&spec.addons[need.index].name)) {
        report
            .warning(format!("add-on {}: {} stays as the spec pins it", spec.addons[need.index].name, need.remote))
            .field(spans, &format!("addons[{}].pins", need.index), "")
            .fix("remove `pins` from the spec's file, so that keelyard.lock holds them");
    }
    for need in needs.iter_mut().filter(|need| !need.is_pinned_in_spec) {
        let addon = &spec.addons[need.index].name;
        let locked = if update.covers(addon) { None } else { lock.and_then(|lock| lock.find(addon, &need.remote)) };
        need.pinned = locked.cloned();
    }

    let may_download = !report.has_errors();
    let fetcher = Fetcher { spec, lock, update, downloader, may_download };
    let fetches: Vec<_> = needs.iter().map(|need| fetcher.fetch(need)).collect();
    let fetched: Vec<_> = futures::stream::iter(fetches).buffered(CONCURRENT_DOWNLOADS).collect().await;

    let mut resolved = ResolvedDownloads { inputs: SourceInputs::default(), entries: Vec::new() };
    spec.addons.iter_mut().for_each(|addon| addon.pins.clear());
    for (need, fetched) in needs.into_iter().zip(fetched) {
        let addon = &mut spec.addons[need.index];
        match fetched {
            Ok((pin, path)) => {
                if !need.is_pinned_in_spec {
                    resolved.entries.push(PinEntry { addon: addon.name.clone(), pin: pin.clone() });
                }
                addon.pins.push(pin);
                resolved.inputs.downloads.entry(addon.name.clone()).or_default().insert(need.remote, path);
            }
            Err(error) => {
                if may_download {
                    report_failure(addon, &need, &error, spans, report);
                }
                resolved.inputs.unavailable.insert(addon.name.clone());
            }
        }
    }
    resolved.entries.sort_by(|a, b| a.addon.cmp(&b.addon));
    renderers::find(spec, spans, downloader, may_download, &mut resolved.inputs, report).await;
    resolved
}

impl ResolvedDownloads {
    /// Call it only once the add-ons have passed every check, so that nothing unusable is pinned.
    pub fn save(&self, lock: &LockFile, downloader: &Downloader) -> Result<()> {
        lock.save(&self.entries, downloader.owner)
    }

    /// How the pins of the add-ons that were to be updated compare with those that `lock` had.
    pub fn updates(&self, lock: &LockFile, update: PinSelection) -> Vec<PinUpdate> {
        let compare = |PinEntry { addon, pin }: &PinEntry| {
            let former = lock.entries().iter().filter(|old| old.addon == *addon && old.pin.source == pin.source);
            let before = former.min_by_key(|old| old.pin.requested != pin.requested).map(|old| old.pin.clone());
            PinUpdate { addon: addon.clone(), before, after: pin.clone() }
        };
        self.entries.iter().filter(|entry| update.covers(&entry.addon)).map(compare).collect()
    }
}

fn required_downloads(spec: &Spec) -> Vec<RequiredDownload> {
    let mut needs = Vec::new();
    for (index, addon) in spec.addons.iter().enumerate() {
        for remote in sources::remotes(addon) {
            let pinned = addon.pins.iter().find(|pin| pin.matches(&remote)).cloned();
            needs.push(RequiredDownload { index, remote, is_pinned_in_spec: pinned.is_some(), pinned });
        }
    }
    needs
}

struct Fetcher<'a> {
    spec: &'a Spec,
    lock: Option<&'a LockFile>,
    update: PinSelection<'a>,
    downloader: &'a Downloader,
    may_download: bool,
}

impl Fetcher<'_> {
    /// Returns the pin and the path of the file in the cache.
    async fn fetch(&self, need: &RequiredDownload) -> Result<(Pin, PathBuf)> {
        let addon = &self.spec.addons[need.index];
        let cache = self.downloader.cache()?;
        if let Some(pinned) = &need.pinned
            && let Some(blob) = cache.cached_download(pinned)
        {
            let requested = need.remote.requested_version().map(str::to_owned);
            return Ok((Pin { requested, ..pinned.clone() }, blob.path));
        }
        anyhow::ensure!(self.may_download, "it is not in the cache");
        if need.pinned.is_none() && self.lock.is_none() {
            let fix = "run the command with `-f` and the spec's file".to_owned();
            return Err(
                InvalidValue { cause: "the spec that was last applied has no pin for it".to_owned(), fix }.into()
            );
        }
        let access = logins::access(addon, &need.remote, self.downloader).await.map_err(|error| InvalidValue {
            cause: format!("{error:#}"),
            fix: "give `credentialsFile` one line `user:password`, or name the config.json of `docker login`".into(),
        })?;
        let progress = self.downloader.progress.clone();
        let (pin, blob) = cache.download(need.remote.clone(), need.pinned.clone(), access, progress).await?;

        // A range may lead to a version that another pin already knows.
        let is_new_pin = need.pinned.is_none() && !self.update.covers(&addon.name);
        if is_new_pin
            && let Some(known) = self.lock.and_then(|lock| lock.same_version(&pin))
            && known.digest != pin.digest
        {
            return Err(DigestChanged { pinned: known.digest.clone(), found: pin.digest }.into());
        }
        Ok((pin, blob.path))
    }
}

fn report_failure(addon: &Addon, need: &RequiredDownload, error: &anyhow::Error, spans: &Spans, report: &mut Report) {
    let name = &addon.name;
    let (cause, fix) = if let Some(InvalidValue { cause, fix }) = error.downcast_ref::<InvalidValue>() {
        (cause.clone(), fix.clone())
    } else if error.is::<DigestChanged>() {
        let mut fix = format!("find out why it was published again; to trust it, run `keelyard addons update {name}`");
        if need.is_pinned_in_spec {
            fix += " on the spec's file, with no `pins` in it, and apply that file";
        }
        (error.to_string(), fix)
    } else {
        let cause = format!("{error:#}");
        let fix = if cause.contains("invalid peer certificate") {
            "if the server has a private CA, add that to the system's trust store, or name it in SSL_CERT_FILE"
        } else {
            "check the address and the network; with no network, `keelyard bundle import` an export of this spec"
        };
        (cause, fix.to_owned())
    };
    let field = match (&addon.helm, &addon.kustomize) {
        (Some(_), _) => "helm.chart",
        (None, Some(_)) => "kustomize",
        (None, None) => "manifest",
    };
    report
        .error(format!("add-on {name}: {}: {cause}", need.remote))
        .field(spans, &format!("addons[{}].{field}", need.index), "")
        .fix(fix);
}
