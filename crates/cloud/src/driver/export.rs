//! The cloud's resources as a Terraform module.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;

use super::CloudDriver;
use crate::Cloud;

/// How much an export asks the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportLookup {
    /// Asks only about a pre-existing network. Terraform looks up whatever else state does not know.
    Offline,
    /// Resolves all that the spec leaves open, such as images.
    Resolve,
    /// Also lists the resources that exist, so that Terraform imports them.
    Import,
}

#[async_trait]
pub trait TerraformExport: Send + Sync {
    /// Returns the module's files, by path. It changes nothing.
    async fn export(&self, lookup: ExportLookup) -> Result<BTreeMap<String, String>>;

    /// Stores the keys and the choices that those files contain. The caller must hold the state lock.
    async fn save_choices(&self) -> Result<()>;
}

#[async_trait]
impl<C: Cloud> TerraformExport for CloudDriver<C> {
    async fn export(&self, lookup: ExportLookup) -> Result<BTreeMap<String, String>> {
        let mut choices = self.retained_choices().await?;
        if lookup == ExportLookup::Offline && self.cloud.resolve_choices_offline(&mut choices)? {
            self.with_view(|view| view.state.choices = choices)?;
        } else {
            self.resolve_and_observe().await?;
        }
        let mut design = self.design(false)?;
        if C::HAS_SCALING_GROUPS {
            // The autoscaler's current sizes are left out, so that the files do not change with them.
            design.sizes = super::groups::sizes(design.spec(), &BTreeMap::new(), false);
        }
        let mut existing = self.with_view(|view| Vec::clone(&view.observed))?;
        existing.retain(|item| lookup == ExportLookup::Import && item.owner.as_ref() == Some(&self.cluster.id));
        C::terraform(design, &existing)?.into_files()
    }

    async fn save_choices(&self) -> Result<()> {
        self.save_state().await
    }
}
