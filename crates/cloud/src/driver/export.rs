//! The cloud's resources as a Terraform module.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;

use super::Driver;
use crate::Cloud;

/// How much an export asks the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inquiry {
    /// Only about a network that is lent. Terraform looks up whatever else state does not know.
    Least,
    /// All that the spec leaves open, such as images.
    Choices,
    /// That, and which resources exist, so that Terraform imports them.
    Existing,
}

#[async_trait]
pub trait Export: Send + Sync {
    /// The module's files, by path. It changes nothing.
    async fn export(&self, inquiry: Inquiry) -> Result<BTreeMap<String, String>>;

    /// Stores the keys and the choices that are in those files. Needs the lock.
    async fn keep_choices(&self) -> Result<()>;
}

#[async_trait]
impl<C: Cloud> Export for Driver<C> {
    async fn export(&self, inquiry: Inquiry) -> Result<BTreeMap<String, String>> {
        let mut choices = self.standing_choices().await?;
        if inquiry == Inquiry::Least && self.cloud.settle_offline(&mut choices)? {
            self.with_view(|view| view.memory.choices = choices)?;
        } else {
            self.settle().await?;
        }
        let mut design = self.design(false)?;
        if C::HAS_GROUPS {
            // The files must not follow the autoscaler.
            design.sizes = super::groups::sizes(design.spec(), &BTreeMap::new(), false);
        }
        let mut existing = self.with_view(|view| Vec::clone(&view.observed))?;
        existing.retain(|item| inquiry == Inquiry::Existing && item.owner.as_ref() == Some(&self.cluster.id));
        C::terraform(design, &existing)?.into_files()
    }

    async fn keep_choices(&self) -> Result<()> {
        self.store_memory().await
    }
}
