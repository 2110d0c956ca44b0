//! A kubeconfig and a kubectl for whoever made a cluster on their own machine.

use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_engine::write_atomically;
use keelyard_pki::{Kubeconfig, why_replace};

use super::StepContext;
use crate::access;

#[derive(Clone, Debug)]
pub struct UserFiles {
    /// An administrator's, which only the user behind sudo can read.
    pub kubeconfig: PathBuf,
    /// Of the cluster's version.
    pub kubectl: PathBuf,
}

pub(super) fn write(cx: StepContext<'_>) -> Result<Option<UserFiles>> {
    let provider = cx.live.provider()?;
    let Some((folder, kubectl)) = provider.user_folder().zip(cx.live.kit()?.kubectl_for_this_machine()) else {
        return Ok(None);
    };
    let files = UserFiles { kubeconfig: folder.join("kubeconfig"), kubectl: folder.join("kubectl") };
    let keys = cx.live.keys.get()?;
    let first = cx.snapshot.first_control_plane().context("no control-plane node answers")?;
    let endpoint = access::endpoint(provider, &first.record.place);
    let fresh = access::kubeconfig(&cx.live.desired.spec.name, &endpoint, &keys, None)?;
    let present = fs_err::read_to_string(&files.kubeconfig).ok().and_then(|text| Kubeconfig::parse(&text).ok());
    let still_fits = present.is_some_and(|present| {
        let clients = present.embedded_client().zip(fresh.embedded_client());
        (&present.server, present.embedded_ca()) == (&fresh.server, fresh.embedded_ca())
            && clients
                .is_some_and(|(old, new)| why_replace(old, new, &keys.cluster.signer.cert, Timestamp::now()).is_none())
    });
    if !still_fits || cx.record.renew_before.is_some() {
        write_atomically(&files.kubeconfig, fresh.render(), 0o600)?;
    }
    if let Some((user, group)) = cx.tools().owner {
        let handed_over = std::os::unix::fs::lchown(&files.kubeconfig, Some(user), Some(group));
        handed_over.with_context(|| format!("cannot give {} to user {user}", files.kubeconfig.display()))?;
    }

    // The cache is root's, so a symbolic link would lead the user nowhere.
    let is_current = files.kubectl.metadata().is_ok_and(|found| found.len() == kubectl.size);
    if !is_current || cx.record.upgrade.is_some() {
        let unfinished = folder.join(".kubectl.unfinished");
        let _ = fs_err::remove_file(&unfinished);
        fs_err::hard_link(&kubectl.path, &unfinished)
            .or_else(|_| fs_err::copy(&kubectl.path, &unfinished).map(drop))?;
        fs_err::rename(unfinished, &files.kubectl)?;
    }
    Ok(Some(files))
}
