//! Fills the cache with the bundle and the node root of `keelyard up`.
//!
//! This crate compiles long before keelyard does, so `scripts/quickstart` runs this program while cargo builds the rest.

use std::sync::Arc;

use anyhow::Result;
use futures::executor::block_on;
use keelyard_bundle::{BundleRequest, Cache, NoProgress};
use keelyard_spec::{Arch, BundleSource, ProviderKind, release};

fn main() -> Result<()> {
    let source = BundleSource::default_for(ProviderKind::Local, Arch::NATIVE);
    let request = BundleRequest::new(source, release::newest(source), Arch::NATIVE);
    let cache = Cache::open(Cache::default_dir()?)?;
    let bundle = cache.fetch(&request, Arc::new(NoProgress));
    let node_root = cache.node_root(Arc::new(NoProgress));
    block_on(futures::future::try_join(bundle, node_root))?;
    Ok(())
}
