//! The application credential that the add-ons use, so that the user's own login never reaches the cluster.

use std::collections::BTreeMap;

use anyhow::anyhow;
use keelyard_engine::Failure;
use keelyard_model::cloud::secret::{CREDENTIAL_ID, CREDENTIAL_SECRET};
use serde_json::json;

use crate::api::Service::Keystone;
use crate::api::{Fields, Tolerant};
use crate::{Openstack, marks};

/// A credential of the user's own making, for a login that may not make one.
const GIVEN: [&str; 2] = ["KEELYARD_OPENSTACK_ADDON_CREDENTIAL_ID", "KEELYARD_OPENSTACK_ADDON_CREDENTIAL_SECRET"];

impl Openstack {
    fn credential_name(&self) -> String {
        format!("keelyard-{}", self.id)
    }

    async fn credentials_path(&self) -> Result<String, Failure> {
        Ok(format!("users/{}/application_credentials", self.api()?.session().await?.user))
    }

    pub(crate) async fn issue_credential(&self, secrets: &mut BTreeMap<String, String>) -> Result<(), Failure> {
        let api = self.api()?;
        let given = GIVEN.map(|name| self.around.variables.get(name).cloned());
        let (id, secret) = match (given, secrets.get(CREDENTIAL_ID).zip(secrets.get(CREDENTIAL_SECRET))) {
            ([Some(id), Some(secret)], _) if api.accepts(&id, &secret).await? => (id, secret),
            ([None, None], Some((id, secret))) if api.accepts(id, secret).await? => return Ok(()),
            ([None, None], _) => self.new_credential().await?,
            _ => return Err(anyhow!("{} and {} are not a credential that Keystone knows", GIVEN[0], GIVEN[1]).into()),
        };
        secrets.extend([(CREDENTIAL_ID.to_owned(), id), (CREDENTIAL_SECRET.to_owned(), secret)]);
        Ok(())
    }

    async fn new_credential(&self) -> Result<(String, String), Failure> {
        // Keystone shows a secret only once, so one that a killed run made is of no use.
        self.revoke_credential().await?;
        let api = self.api()?;
        let mut fields =
            json!({"name": self.credential_name(), "description": marks::description(&self.id, "add-ons")});
        // It would otherwise have every role of its maker, who may be an admin.
        let roles = api.session().await?.roles.clone();
        if roles.iter().any(|role| role == "member") {
            let needed =
                roles.iter().filter(|role| ["member", "reader", "load-balancer_member"].contains(&role.as_str()));
            fields["roles"] = needed.map(|role| json!({"name": role})).collect();
        }
        let answer =
            api.post(Keystone, &self.credentials_path().await?, json!({"application_credential": fields})).await;
        let Some(answer) = answer.unless(&[403])? else {
            return Err(anyhow!(
                "this login may not make the application credential that the add-ons need; log in with a password or \
                 an unrestricted credential, or make one for them and put it in {}",
                GIVEN.join(" and ")
            )
            .into());
        };
        let made = &answer["application_credential"];
        Ok((made.id().to_owned(), made.text("secret").to_owned()))
    }

    /// Gives a warning if it may not.
    pub(crate) async fn revoke_credential(&self) -> Result<Option<String>, Failure> {
        let (api, path, name) = (self.api()?, self.credentials_path().await?, self.credential_name());
        let found = api.list(Keystone, &path, &[("name", &name)]).await.unless(&[403])?.unwrap_or_default();
        for credential in found.iter().filter(|credential| marks::part(&self.id, credential).is_some()) {
            if api.delete(Keystone, &format!("{path}/{}", credential.id())).await.unless(&[403])?.is_none() {
                return Ok(Some(format!(
                    "this login may not delete the application credential {name}; delete it yourself"
                )));
            }
        }
        Ok(None)
    }
}
