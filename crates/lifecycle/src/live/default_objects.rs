//! Caches a new cluster's default objects, and writes them into the etcd of the next one.
//!
//! Both only save time, so a failure is logged and no more.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use keelyard_kube::{Kind, ListScope};
use keelyard_protocol::files::{parent_directory, write_if_changed};
use keelyard_protocol::request::PrefillEtcd;

use super::StepContext;
use crate::default_objects::{DefaultObjects, RBAC_KINDS};
use crate::step::Step;

pub(super) async fn prefill_etcd(cx: StepContext<'_>, step: &Step, node: &str) -> Result<()> {
    let prefill = async {
        let entries = read_cache(cx)?.into_entries(Timestamp::now())?;
        cx.call(step, node, PrefillEtcd { entries }).await
    };
    if let Err(error) = prefill.await {
        tracing::info!("leaving the default objects to the API server: {error:#}");
    }
    Ok(())
}

pub(super) async fn cache(cx: StepContext<'_>) -> Result<()> {
    if read_cache(cx).is_err()
        && let Err(error) = write_cache(cx).await
    {
        tracing::info!("cannot cache the default objects: {error:#}");
    }
    Ok(())
}

fn cache_file(cx: StepContext<'_>) -> PathBuf {
    let version = cx.live.desired.spec.kubernetes.version;
    cx.tools().cache.dir().join(format!("default-objects/{version}.json"))
}

fn read_cache(cx: StepContext<'_>) -> Result<DefaultObjects> {
    DefaultObjects::from_cache_file(&fs_err::read(cache_file(cx))?, cx.live.desired.spec.kubernetes.version)
}

async fn write_cache(cx: StepContext<'_>) -> Result<()> {
    let api = cx.api().await?;
    let mut rbac = Vec::new();
    for kind in RBAC_KINDS {
        let objects = api.list(&kind, &ListScope::all()).await?;
        rbac.push((kind, objects));
    }
    let accounts = api.list(&Kind::SERVICE_ACCOUNT, &ListScope::namespace("kube-system")).await?;
    let content = DefaultObjects::select(&rbac, &accounts).into_cache_file(cx.live.desired.spec.kubernetes.version)?;

    let file = cache_file(cx);
    fs_err::create_dir_all(parent_directory(&file))?;
    write_if_changed(&file, &content, 0o644).map(drop)
}
