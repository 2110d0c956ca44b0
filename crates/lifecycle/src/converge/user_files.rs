//! A kubeconfig and a kubectl for whoever made a cluster on their own machine.

use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_engine::write_atomically;
use keelyard_pki::{Kubeconfig, why_replace};

use super::run::Run;
use crate::access;

#[derive(Clone, Debug)]
pub struct UserFiles {
    /// An administrator's, which only the user behind sudo can read.
    pub kubeconfig: PathBuf,
    /// Of the cluster's version.
    pub kubectl: PathBuf,
}

impl Run<'_> {
    pub fn write_user_files(&self) -> Result<Option<UserFiles>> {
        let Some((folder, kubectl)) = self.provider.user_folder().zip(self.kit.kubectl_for_this_machine()) else {
            return Ok(None);
        };
        let files = UserFiles { kubeconfig: folder.join("kubeconfig"), kubectl: folder.join("kubectl") };
        let keys = self.keys()?;
        let endpoint = access::endpoint(&*self.provider, &self.founder()?.record.place);
        let fresh = access::kubeconfig(&self.spec().name, &endpoint, keys, None)?;
        let present = fs_err::read_to_string(&files.kubeconfig).ok().and_then(|text| Kubeconfig::parse(&text).ok());
        let still_fits = present.is_some_and(|present| {
            let clients = present.embedded_client().zip(fresh.embedded_client());
            (&present.server, present.embedded_ca()) == (&fresh.server, fresh.embedded_ca())
                && clients.is_some_and(|(old, new)| {
                    why_replace(old, new, &keys.cluster.signer.cert, Timestamp::now()).is_none()
                })
        });
        if !still_fits || self.before.renew_before.is_some() {
            write_atomically(&files.kubeconfig, fresh.render(), 0o600)?;
        }
        if let Some((user, group)) = self.goal.tools.owner {
            let handed_over = std::os::unix::fs::lchown(&files.kubeconfig, Some(user), Some(group));
            handed_over.with_context(|| format!("cannot give {} to user {user}", files.kubeconfig.display()))?;
        }

        // The cache is root's, so a symbolic link would lead the user nowhere.
        let is_current = files.kubectl.metadata().is_ok_and(|found| found.len() == kubectl.size);
        if !is_current || self.record().upgrade.is_some() {
            let unfinished = folder.join(".kubectl.unfinished");
            let _ = fs_err::remove_file(&unfinished);
            fs_err::hard_link(&kubectl.path, &unfinished)
                .or_else(|_| fs_err::copy(&kubectl.path, &unfinished).map(drop))?;
            fs_err::rename(unfinished, &files.kubectl)?;
        }
        Ok(Some(files))
    }
}
