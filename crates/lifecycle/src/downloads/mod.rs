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
use keelyard_addons::sources::{self, Inputs};
use keelyard_bundle::{Cache, DigestChanged, Progress};
use keelyard_spec::{Addon, Invalid, Pin, Remote, Report, Spans, Spec, suggest};

use self::lock::Entry;
pub(crate) use self::lock::Lock;
pub(crate) use self::renderers::needed_by as renderer_of;
use crate::Tools;

const DOWNLOADS_AT_ONCE: usize = 6;

/// What it takes to download add-ons' charts and manifests.
#[derive(Clone)]
pub struct Downloader {
    /// The error is why there is none, which matters only to a spec that downloads something.
    pub cache: Result<Cache, String>,
    pub progress: Arc<dyn Progress>,
    /// For each download.
    pub timeout: Duration,
    /// Where Helm's and Docker's logins are looked for.
    pub home: Option<PathBuf>,
    /// The user and group behind sudo, who get a new lock file.
    pub owner: Option<(u32, u32)>,
}

impl Downloader {
    pub fn of(tools: &Tools) -> Self {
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

/// Whose pins are to be moved.
#[derive(Clone, Copy)]
pub(crate) enum Update<'a> {
    Nothing,
    All,
    Only(&'a [String]),
}

impl Update<'_> {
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

pub(crate) struct Resolved {
    pub inputs: Inputs,
    /// What the lock file is to hold for this spec.
    entries: Vec<Entry>,
}

/// One download, and what is known of it beforehand.
struct Need {
    /// The add-on's position in the spec.
    index: usize,
    remote: Remote,
    pinned: Option<Pin>,
    is_pinned_in_spec: bool,
}

/// Gives every add-on its pins, and brings its downloads and programs into the cache. Faults go to `report`.
///
/// A spec that has errors already causes no download. A stored spec has no `lock`, and can get no new pin.
pub(crate) async fn resolve(
    spec: &mut Spec,
    spans: &Spans,
    mut lock: Option<&mut Lock>,
    update: Update<'_>,
    downloader: &Downloader,
    report: &mut Report,
) -> Resolved {
    let mut needs = needs_of(spec);
    let uses_lock = !matches!(update, Update::Nothing) || needs.iter().any(|need| !need.is_pinned_in_spec);
    if let Some(lock) = lock.as_mut().filter(|_| uses_lock)
        && let Err(error) = lock.read()
    {
        report.error(format!("{error:#}"));
    }
    if let Some(lock) = lock.as_mut().filter(|_| needs.is_empty() && !uses_lock) {
        // Only to drop the pins of add-ons that have left. A spec with no download must not fail on a damaged file.
        let _ = lock.read();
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
        need.pinned = lock.filter(|_| !update.covers(addon)).and_then(|lock| lock.find(addon, &need.remote)).cloned();
    }

    let may_download = !report.has_errors();
    let fetcher = Fetcher { spec, lock, update, downloader, may_download };
    let fetches: Vec<_> = needs.iter().map(|need| fetcher.fetch(need)).collect();
    let fetched: Vec<_> = futures::stream::iter(fetches).buffered(DOWNLOADS_AT_ONCE).collect().await;

    let mut resolved = Resolved { inputs: Inputs::default(), entries: Vec::new() };
    spec.addons.iter_mut().for_each(|addon| addon.pins.clear());
    for (need, fetched) in needs.into_iter().zip(fetched) {
        let addon = &mut spec.addons[need.index];
        match fetched {
            Ok((pin, path)) => {
                if !need.is_pinned_in_spec {
                    resolved.entries.push(Entry { addon: addon.name.clone(), pin: pin.clone() });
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

impl Resolved {
    /// Call it only once the add-ons have passed every check, so that nothing unusable is pinned.
    pub fn save(&self, lock: &Lock, downloader: &Downloader) -> Result<()> {
        lock.save(&self.entries, downloader.owner)
    }

    /// How the pins of the add-ons that were to be updated compare with those that `lock` had.
    pub fn updates(&self, lock: &Lock, update: Update) -> Vec<PinUpdate> {
        let compare = |Entry { addon, pin }: &Entry| {
            let former = lock.entries().iter().filter(|old| old.addon == *addon && old.pin.source == pin.source);
            let before = former.min_by_key(|old| old.pin.requested != pin.requested).map(|old| old.pin.clone());
            PinUpdate { addon: addon.clone(), before, after: pin.clone() }
        };
        self.entries.iter().filter(|entry| update.covers(&entry.addon)).map(compare).collect()
    }
}

fn needs_of(spec: &Spec) -> Vec<Need> {
    let mut needs = Vec::new();
    for (index, addon) in spec.addons.iter().enumerate() {
        for remote in sources::remotes(addon) {
            let pinned = addon.pins.iter().find(|pin| pin.fits(&remote)).cloned();
            needs.push(Need { index, remote, is_pinned_in_spec: pinned.is_some(), pinned });
        }
    }
    needs
}

struct Fetcher<'a> {
    spec: &'a Spec,
    lock: Option<&'a Lock>,
    update: Update<'a>,
    downloader: &'a Downloader,
    may_download: bool,
}

impl Fetcher<'_> {
    /// The pin, and the file in the cache.
    async fn fetch(&self, need: &Need) -> Result<(Pin, PathBuf)> {
        let (addon, cache) = (&self.spec.addons[need.index], self.downloader.cache()?);
        if let Some(pinned) = &need.pinned
            && let Some(blob) = cache.cached_download(pinned)
        {
            let requested = need.remote.requested_version().map(str::to_owned);
            return Ok((Pin { requested, ..pinned.clone() }, blob.path));
        }
        anyhow::ensure!(self.may_download, "it is not in the cache");
        if need.pinned.is_none() && self.lock.is_none() {
            let fix = "run the command with `-f` and the spec's file".to_owned();
            return Err(Invalid { cause: "the spec that was last applied has no pin for it".to_owned(), fix }.into());
        }
        let access = logins::access(addon, &need.remote, self.downloader).await.map_err(|error| Invalid {
            cause: format!("{error:#}"),
            fix: "give `credentialsFile` one line `user:password`, or name the config.json of `docker login`".into(),
        })?;
        let progress = self.downloader.progress.clone();
        let (pin, blob) = cache.download(need.remote.clone(), need.pinned.clone(), access, progress).await?;

        // A range may lead to a version that another pin already knows.
        let is_first_sight = need.pinned.is_none() && !self.update.covers(&addon.name);
        let known = self.lock.filter(|_| is_first_sight).and_then(|lock| lock.same_version(&pin));
        match known.filter(|known| known.digest != pin.digest) {
            Some(known) => Err(DigestChanged { pinned: known.digest.clone(), found: pin.digest }.into()),
            None => Ok((pin, blob.path)),
        }
    }
}

fn report_failure(addon: &Addon, need: &Need, error: &anyhow::Error, spans: &Spans, report: &mut Report) {
    let name = &addon.name;
    let (cause, fix) = if let Some(Invalid { cause, fix }) = error.downcast_ref::<Invalid>() {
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
