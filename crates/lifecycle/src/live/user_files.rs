//! A kubeconfig and a kubectl for the user who created a cluster on their own machine.

use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_engine::write_atomically;
use keelyard_pki::{Kubeconfig, replacement_reason};

use super::StepContext;
use crate::access;

#[derive(Clone, Debug)]
pub struct UserFiles {
    /// An administrator's kubeconfig, which only the user who ran sudo can read.
    pub kubeconfig: PathBuf,
    /// A kubectl of the cluster's version.
    pub kubectl: PathBuf,
}

pub(super) fn write(cx: StepContext<'_>) -> Result<Option<UserFiles>> {
    let provider = cx.live.provider()?;
    let Some((directory, kubectl)) = provider.user_directory().zip(cx.live.artifacts()?.kubectl_for_this_machine())
    else {
        return Ok(None);
    };
    let files = UserFiles { kubeconfig: directory.join("kubeconfig"), kubectl: directory.join("kubectl") };
    let keys = cx.live.keys.get()?;
    let first = cx.snapshot.first_control_plane().context("no control-plane node answers")?;
    let endpoint = access::endpoint(provider, &first.record.place);
    let fresh = access::kubeconfig(&cx.live.desired.spec.name, &endpoint, &keys, None)?;
    let present = fs_err::read_to_string(&files.kubeconfig).ok().and_then(|text| Kubeconfig::parse(&text).ok());
    let is_still_valid = present.is_some_and(|present| {
        let clients = present.embedded_client().zip(fresh.embedded_client());
        (&present.server, present.embedded_ca()) == (&fresh.server, fresh.embedded_ca())
            && clients.is_some_and(|(old, new)| {
                replacement_reason(old, new, &keys.cluster.signer.cert, Timestamp::now()).is_none()
            })
    });
    if !is_still_valid || cx.record.renew_before.is_some() {
        write_atomically(&files.kubeconfig, fresh.render(), 0o600)?;
    }
    if let Some((user, group)) = cx.tools().owner {
        let handed_over = std::os::unix::fs::lchown(&files.kubeconfig, Some(user), Some(group));
        handed_over.with_context(|| format!("cannot give {} to user {user}", files.kubeconfig.display()))?;
    }

    // The cache belongs to root, so the user could not follow a symbolic link into it.
    let is_current = files.kubectl.metadata().is_ok_and(|found| found.len() == kubectl.size);
    if !is_current || cx.record.upgrade.is_some() {
        let unfinished = directory.join(".kubectl.unfinished");
        let _ = fs_err::remove_file(&unfinished);
        fs_err::hard_link(&kubectl.path, &unfinished)
            .or_else(|_| fs_err::copy(&kubectl.path, &unfinished).map(drop))?;
        fs_err::rename(unfinished, &files.kubectl)?;
    }
    Ok(Some(files))
}
