//! IAM roles, their inline policies, and instance profiles.

use std::fmt;

use futures::future::try_join_all;
use keelyard_engine::Key;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::{Value, json};

use super::OidcProvider;
use crate::client::{Client, Xml};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;
use crate::{Aws, Result};

/// A policy, in one spelling of the many that AWS treats alike and may give back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Document(pub Value);

impl Document {
    pub fn new(mut policy: Value) -> Self {
        if let Some(statements) = policy.get_mut("Statement") {
            if !statements.is_array() {
                *statements = json!([statements.take()]);
            }
            statements.as_array_mut().into_iter().flatten().for_each(respell);
        }
        Self(policy)
    }

    pub fn allowing(statement: Value) -> Self {
        let mut statement = statement;
        statement["Effect"] = json!("Allow");
        Self::new(json!({"Version": "2012-10-17", "Statement": statement}))
    }

    /// IAM alone gives its policies percent-encoded.
    pub fn parse(text: &str) -> Self {
        let decoded = || serde_json::from_str(&percent_decode_str(text).decode_utf8_lossy());
        Self::new(serde_json::from_str(text).or_else(|_| decoded()).unwrap_or_default())
    }
}

fn respell(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(respell),
        Value::Array(items) => {
            items.iter_mut().for_each(respell);
            items.sort_by_key(Value::to_string);
            items.dedup();
            if let [only] = items.as_mut_slice() {
                *value = only.take();
            }
        }
        Value::Bool(_) | Value::Number(_) => *value = Value::String(value.to_string()),
        Value::Null | Value::String(_) => {}
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Managed policies that the user attaches to it are left alone while it lasts.
#[derive(Clone, Debug, Serialize)]
pub struct Role {
    pub name: String,
    pub trust: Document,
    pub tags: Tags,
}

impl Kind for Role {
    const KIND: &'static str = "role";
    const CHANGEABLE: &'static [&'static str] = &["trust", "tags"];
    const OUTLIVES: &'static [&'static str] = &[OidcProvider::KIND];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        let is_federated = self.trust.0["Statement"][0]["Principal"]["Federated"].is_string();
        Vec::from_iter(is_federated.then(|| OidcProvider::named(OidcProvider::NAME)))
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let (trust, tags) = (self.trust.to_string(), self.tags.list());
        let request = json!({"RoleName": self.name, "AssumeRolePolicyDocument": trust, "Tags": tags});
        let call = cx.client.iam("CreateRole", request).once();
        call.awaiting(&["MalformedPolicyDocument: invalid principal"]).done().await?;
        Ok(Handle::new(&self.name))
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let (client, name) = (cx.client, &self.name);
        if self.trust != was.trust {
            let request = json!({"RoleName": name, "PolicyDocument": self.trust.to_string()});
            client.iam("UpdateAssumeRolePolicy", request).done().await?;
        }
        self.tags.put_in_iam(&was.tags, ["TagRole", "UntagRole"], ("RoleName", name), client).await?;
        Ok(handle.clone())
    }

    async fn delete(&self, _: &Handle, client: &Client) -> Result<()> {
        let role = json!({"RoleName": self.name});
        for policy in
            client.iam("ListAttachedRolePolicies", role.clone()).unless_gone().list("AttachedPolicies").await?
        {
            let request = json!({"RoleName": self.name, "PolicyArn": policy.text("PolicyArn")});
            client.iam("DetachRolePolicy", request).remove().await?;
        }
        client.iam("DeleteRole", role).remove().await
    }
}

/// An inline policy. Its handle's detail is its role's name in IAM.
#[derive(Clone, Debug, Serialize)]
pub struct Policy {
    pub role: String,
    pub name: String,
    pub document: Document,
}

impl Kind for Policy {
    const KIND: &'static str = "policy";
    const CHANGEABLE: &'static [&'static str] = &["document"];

    fn name(&self) -> String {
        format!("{}: {}", self.role, self.name)
    }

    fn needs(&self) -> Vec<Key> {
        vec![Role::named(&self.role)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let role = cx.id::<Role>(&self.role)?;
        let request = json!({"RoleName": role, "PolicyName": self.name, "PolicyDocument": self.document.to_string()});
        cx.client.iam("PutRolePolicy", request).done().await?;
        Ok(Handle::new(format!("{role}:{}", self.name)).with(role))
    }

    async fn update(&self, _: &Self, _: &Handle, cx: &Context<'_>) -> Result<Handle> {
        self.create(cx).await
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.iam("DeleteRolePolicy", json!({"RoleName": handle.detail, "PolicyName": self.name})).remove().await
    }
}

/// An instance profile. Its handle's detail is the name in IAM of the role that it holds.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    pub name: String,
    pub role: String,
    pub tags: Tags,
}

impl Profile {
    async fn empty(&self, handle: &Handle, client: &Client) -> Result<()> {
        if handle.detail.is_empty() {
            return Ok(());
        }
        let request = json!({"InstanceProfileName": self.name, "RoleName": handle.detail});
        client.iam("RemoveRoleFromInstanceProfile", request).remove().await
    }
}

impl Kind for Profile {
    const KIND: &'static str = "instance-profile";
    const CHANGEABLE: &'static [&'static str] = &["role", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Role::named(&self.role)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({"InstanceProfileName": self.name, "Tags": self.tags.list()});
        cx.client.iam("CreateInstanceProfile", request).once().done().await?;
        self.update(self, &Handle::new(&self.name), cx).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let (client, name, role) = (cx.client, &self.name, cx.id::<Role>(&self.role)?);
        if handle.detail != role {
            self.empty(handle, client).await?;
            let request = json!({"InstanceProfileName": name, "RoleName": role});
            client.iam("AddRoleToInstanceProfile", request).once().done().await?;
        }
        let actions = ["TagInstanceProfile", "UntagInstanceProfile"];
        self.tags.put_in_iam(&was.tags, actions, ("InstanceProfileName", name), client).await?;
        Ok(handle.clone().with(role))
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        self.empty(handle, client).await?;
        client.iam("DeleteInstanceProfile", json!({"InstanceProfileName": self.name})).remove().await
    }
}

pub struct Listing {
    roles: Vec<(Role, Vec<Policy>)>,
    profiles: Vec<Xml>,
}

pub async fn list(aws: &Aws) -> Result<Listing> {
    let profiles = keelyard_spec::Role::ALL.iter().map(|role| {
        let request = json!({"InstanceProfileName": aws.names().machine_role(*role)});
        aws.client.iam("GetInstanceProfile", request).unless_gone().xml()
    });
    let profiles = try_join_all(profiles);
    let (roles, profiles) = tokio::try_join!(list_roles(aws), profiles)?;
    let profiles = profiles.into_iter().map(|reply| reply.into_child("InstanceProfile"));
    Ok(Listing { roles, profiles: profiles.filter(|one| Tags::of(one.at("Tags")).mark(&aws.id)).collect() })
}

async fn list_roles(aws: &Aws) -> Result<Vec<(Role, Vec<Policy>)>> {
    let mut all = aws.client.iam("ListRoles", json!({"MaxItems": 1000})).list("Roles").await?;
    all.retain(|item| aws.may_own(item.text("RoleName")));
    let mut roles = try_join_all(all.iter().map(|item| read_role(&aws.client, item.text("RoleName")))).await?;
    roles.retain(|(role, _)| role.tags.mark(&aws.id));
    Ok(roles)
}

async fn read_role(client: &Client, name: &str) -> Result<(Role, Vec<Policy>)> {
    let (item, policies) = tokio::try_join!(
        client.iam("GetRole", json!({"RoleName": name})).unless_gone().xml(),
        client.iam("ListRolePolicies", json!({"RoleName": name})).unless_gone().list("PolicyNames"),
    )?;
    let policies = policies.iter().map(|policy| {
        client.iam("GetRolePolicy", json!({"RoleName": name, "PolicyName": policy.text})).unless_gone().xml()
    });
    let policies = try_join_all(policies).await?;
    let trust = Document::parse(item.text("Role/AssumeRolePolicyDocument"));
    let role = Role { name: name.to_owned(), trust, tags: Tags::of(item.at("Role/Tags")) };
    let policies = policies.iter().filter(|policy| policy.exists()).map(|policy| Policy {
        role: role.tags.name(),
        name: policy.string("PolicyName"),
        document: Document::parse(policy.text("PolicyDocument")),
    });
    let policies = policies.collect();
    Ok((role, policies))
}

impl Listing {
    pub fn read(self, found: &mut Found) -> Result<()> {
        for (role, policies) in self.roles {
            let name = role.name.clone();
            found.add(role, Handle::new(&name))?;
            for policy in policies {
                let handle = Handle::new(format!("{name}:{}", policy.name)).with(&name);
                found.add(policy, handle)?;
            }
        }
        for item in self.profiles {
            let (name, role) = (item.string("InstanceProfileName"), item.text("Roles/member/RoleName"));
            let handle = Handle::new(&name).with(role);
            found.add(Profile { name, role: found.name(role), tags: Tags::of(item.at("Tags")) }, handle)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_and_order_are_no_difference() {
        let sent =
            json!({"Statement": [{"Action": ["b", "a"], "Resource": ["*"], "Condition": {"Bool": {"x": true}}}]});
        let given = r#"{"Statement": {"Resource": "*", "Action": ["a", "b"], "Condition": {"Bool": {"x": "true"}}}}"#;
        assert_eq!(Document::new(sent.clone()), Document::parse(given));
        assert_eq!(Document::new(sent), Document::parse(&given.replace('"', "%22")));
    }
}
