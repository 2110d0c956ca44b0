//! The service account of the machines with one role.

use anyhow::Result;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey, RetryWarning};
use keelyard_poll::Poller;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Listing;
use crate::api::Iam;
use crate::ownership::owner_in;
use crate::policy::not_known_yet;
use crate::project::is_pre_existing_account;
use crate::terraform::{Exporter, ROLES_FILE};
use crate::{Gce, POLL_INTERVAL};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccount {
    /// What comes before the `@`.
    #[serde(skip)]
    pub name: String,
    pub display_name: String,
    pub disabled: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountReply {
    pub email: String,
    #[serde(default)]
    display_name: String,
    description: Option<String>,
    #[serde(default)]
    pub disabled: bool,
}

/// The accounts that have the cluster's names. They are listed, since a deleted one answers 403 when it is read.
pub async fn list(gce: &Gce) -> Result<Vec<AccountReply>, ProviderError> {
    let request = Iam.get(gce.project.path("serviceAccounts")).query("pageSize", 100);
    let mut accounts: Vec<AccountReply> = gce.api.list(request).await?;
    accounts.retain(|account| gce.project.is_own_account(&gce.project.account_with_email(&account.email)));
    Ok(accounts)
}

impl ServiceAccount {
    pub const TERRAFORM_TYPE: &str = "google_service_account";

    /// The key by which to depend on an account. A pre-existing account has none, since it is not in the plan.
    pub fn key_if_own(account: &str) -> Option<ResourceKey> {
        (!is_pre_existing_account(account)).then(|| Self::key(account))
    }
}

impl ResourceKind for ServiceAccount {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "service-account";
    const UPDATABLE: &'static [&'static str] = &["disabled"];
    const IGNORED: &'static [&'static str] = &["displayName"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.accounts {
            let name = gce.project.account_with_email(&reply.email);
            let handle = Handle::new(gce.project.account_path(&name));
            let account = Self { name, display_name: reply.display_name.clone(), disabled: reply.disabled };
            found.add_owned_by(owner_in(reply.description.as_deref()), account, handle)?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let fields = json!({"displayName": self.display_name, "description": gce.project.owner_tag()});
        let body = json!({"accountId": self.name, "serviceAccount": fields});
        gce.api.execute(Iam.post(gce.project.path("serviceAccounts")).body(body)).await?;
        // Even IAM itself may not list the account at first. The engine's timeout bounds this loop.
        let email = gce.project.email(&self.name);
        let mut poller = Poller::every(POLL_INTERVAL);
        let mut warning = RetryWarning::default();
        while list(gce).await?.iter().all(|account| account.email != email) {
            let action = format!("create the service account {}", self.name);
            warning.show_if_due(&action, poller.elapsed(), "IAM has accepted it, and does not list it yet");
            poller.wait().await;
        }
        Ok(Handle::new(gce.project.account_path(&self.name)))
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let result = gce.api.execute(Iam.post(&current.id).verb("enable").body(json!({}))).await;
        gce.ignore_unknown_account(result, "enable").await?.ok_or_else(|| not_known_yet(&self.name))?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        let result = gce.api.execute(Iam.delete(&current.id)).await;
        gce.ignore_unknown_account(result, "delete").await.map(drop)
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, display_name, disabled } = self;
        let block = Block::resource(Self::TERRAFORM_TYPE, exporter.account_label(name))
            .set("account_id", name)
            .set("display_name", display_name)
            .set("description", exporter.project.owner_tag())
            .set("disabled", disabled.then_some(true));
        exporter.add(ROLES_FILE, block, import);
    }
}
