//! The application credential that the add-ons use, so that the user's own login never reaches the cluster.

use std::collections::BTreeMap;

use anyhow::anyhow;
use keelyard_engine::ProviderError;
use keelyard_model::cloud::secret::{CLIENT_CERT, CLIENT_KEY, CREDENTIAL_ID, CREDENTIAL_SECRET};
use serde::Deserialize;
use serde_json::json;

use crate::api::Service::Keystone;
use crate::api::{CommonFields, IgnoreStatus};
use crate::{Openstack, ownership};

type Secrets = BTreeMap<String, String>;

/// The variables that hold a pre-existing credential, for a login that may not create one.
pub const ID_VARIABLE: &str = "KEELYARD_OPENSTACK_ADDON_CREDENTIAL_ID";
pub const SECRET_VARIABLE: &str = "KEELYARD_OPENSTACK_ADDON_CREDENTIAL_SECRET";

/// The roles of its creator that the credential needs. Barbican requires `creator` before it encrypts a volume.
const ADDON_ROLES: [&str; 4] = ["member", "reader", "load-balancer_member", "creator"];

#[derive(Deserialize)]
struct Credential {
    id: String,
    secret: String,
}

impl Credential {
    fn stored(secrets: &Secrets) -> Option<Self> {
        Some(Self { id: secrets.get(CREDENTIAL_ID)?.clone(), secret: secrets.get(CREDENTIAL_SECRET)?.clone() })
    }
}

fn cannot_create_credential() -> ProviderError {
    anyhow!(
        "this login may not create the application credential that the add-ons need; log in with a password or an \
         unrestricted credential, or create one for them and put it in {ID_VARIABLE} and {SECRET_VARIABLE}"
    )
    .into()
}

impl Openstack {
    fn credential_name(&self) -> String {
        format!("keelyard-{}", self.id)
    }

    async fn credentials_path(&self) -> Result<String, ProviderError> {
        Ok(format!("users/{}/application_credentials", self.api()?.session().await?.user))
    }

    /// The credential in the environment, or else the one in state if Keystone still accepts it.
    async fn usable_credential(&self, secrets: &Secrets) -> Result<Option<Credential>, ProviderError> {
        let api = self.api()?;
        let variable = |name: &str| self.environment.variables.get(name).cloned();
        match (variable(ID_VARIABLE), variable(SECRET_VARIABLE)) {
            (Some(id), Some(secret)) if api.accepts(&id, &secret).await? => Ok(Some(Credential { id, secret })),
            (None, None) => self.stored_credential_if_valid(secrets).await,
            _ => Err(anyhow!("{ID_VARIABLE} and {SECRET_VARIABLE} are not a credential that Keystone knows").into()),
        }
    }

    async fn stored_credential_if_valid(&self, secrets: &Secrets) -> Result<Option<Credential>, ProviderError> {
        let Some(stored) = Credential::stored(secrets) else { return Ok(None) };
        Ok(self.api()?.accepts(&stored.id, &stored.secret).await?.then_some(stored))
    }

    /// Fails now if [`Self::issue_credential`] would, which runs only once all resources exist. Returns warnings.
    pub(crate) async fn check_credential(&self, secrets: &Secrets) -> Result<Vec<String>, ProviderError> {
        let session = self.api()?.session().await?;
        // If the stored credential has been revoked, this login can create another.
        if !session.is_restricted && Credential::stored(secrets).is_some() {
            return Ok(Vec::new());
        }
        if self.usable_credential(secrets).await?.is_some() {
            return Ok(Vec::new());
        }
        if session.is_restricted {
            return Err(cannot_create_credential());
        }
        if session.has_role("member") {
            return Ok(Vec::new());
        }
        Ok(vec![format!(
            "this login has no role named `member`, so the add-ons' application credential gets all of its roles ({}); \
             to give them fewer, create one yourself and put it in {ID_VARIABLE} and {SECRET_VARIABLE}",
            session.roles.join(", ")
        )])
    }

    pub(crate) async fn issue_credential(&self, secrets: &mut Secrets) -> Result<(), ProviderError> {
        let credential = match self.usable_credential(secrets).await? {
            Some(credential) => credential,
            None => self.new_credential().await?,
        };
        secrets.insert(CREDENTIAL_ID.to_owned(), credential.id);
        secrets.insert(CREDENTIAL_SECRET.to_owned(), credential.secret);
        // A client certificate from an earlier operator stays, since this operator may reach the cloud without one.
        if let Some((certificate, key)) = self.api()?.config.client_certificate()? {
            secrets.insert(CLIENT_CERT.to_owned(), certificate);
            secrets.insert(CLIENT_KEY.to_owned(), key);
        }
        Ok(())
    }

    async fn new_credential(&self) -> Result<Credential, ProviderError> {
        // Keystone shows a secret only once, so a credential that a killed run created is of no use.
        self.delete_own_credential().await?;
        let api = self.api()?;
        let description = ownership::description(&self.id, "add-ons");
        let mut fields = json!({"name": self.credential_name(), "description": description});
        // The credential would otherwise have every role of its creator, who may be an admin.
        let session = api.session().await?;
        if session.has_role("member") {
            let needed = session.roles.iter().filter(|role| ADDON_ROLES.contains(&role.to_lowercase().as_str()));
            fields["roles"] = needed.map(|role| json!({"name": role})).collect();
        }
        let path = self.credentials_path().await?;
        let reply = api.post(Keystone, &path, json!({"application_credential": fields})).await.ignore_status(&[403])?;
        Ok(reply.ok_or_else(cannot_create_credential)?.field("application_credential")?)
    }

    /// Keystone keeps a credential under the user who created it, and shows it to no other.
    async fn delete_own_credential(&self) -> Result<(), ProviderError> {
        let api = self.api()?;
        let path = self.credentials_path().await?;
        let name = self.credential_name();
        let listed = api.list::<CommonFields>(Keystone, &path, &[("name", &name)]).await.ignore_status(&[403])?;
        for credential in listed.unwrap_or_default() {
            if self.logical_name_of(&credential).is_some() {
                api.delete(Keystone, &format!("{path}/{}", credential.id)).await.ignore_status(&[403])?;
            }
        }
        Ok(())
    }

    /// Returns a warning if the add-ons' credential is still valid afterwards.
    pub(crate) async fn revoke_credential(&self, secrets: &Secrets) -> Result<Vec<String>, ProviderError> {
        self.delete_own_credential().await?;
        let warning = |credential: Credential| {
            let id = credential.id;
            format!(
                "the add-ons' application credential {id} is still valid, since keelyard did not create it with this \
                 login or may not delete it; its owner removes it with `openstack application credential delete {id}`"
            )
        };
        Ok(Vec::from_iter(self.stored_credential_if_valid(secrets).await?.map(warning)))
    }
}
