//! The unit of caching. Each artifact is fetched and recorded on its own, so that bundles share what they have in
//! common.

use anyhow::{Context, Result};

use crate::job::Job;
use crate::store::CacheRecord;

pub type Recipe = Box<dyn Fn(&Job) -> Result<CacheRecord> + Send + Sync>;

pub struct Artifact {
    /// The cache key, which names the artifact's record. It must change whenever the content is meant to.
    pub key: String,
    /// The artifact's name in messages.
    pub subject: String,
    /// Whether building it needs the Debian root.
    pub needs_root: bool,
    recipe: Recipe,
}

impl Artifact {
    pub fn new(
        key: String,
        subject: String,
        recipe: impl Fn(&Job) -> Result<CacheRecord> + Send + Sync + 'static,
    ) -> Self {
        Self { key, subject, needs_root: false, recipe: Box::new(recipe) }
    }

    pub fn ensure(&self, job: &Job) -> Result<CacheRecord> {
        let record = job.record(&self.key, &self.subject, || (self.recipe)(job));
        record.with_context(|| format!("cannot fetch {}", self.subject))
    }
}
