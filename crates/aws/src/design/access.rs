//! An IAM role for each node role and, under IRSA, for each add-on and workload, with the model's grants and no more.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use keelyard_model::cloud::{CloudPermissions, Principal, STS_AUDIENCE, aws_partition};
use serde_json::{Value, json};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
use x509_parser::public_key::PublicKey;

use super::Designer;
use crate::kinds::bucket_object::{DISCOVERY, KEYS};
use crate::kinds::{Bucket, BucketObject, IamRole, InlinePolicy, InstanceProfile, OidcProvider, PolicyAttachment};
use crate::policy_document::PolicyDocument;
use crate::text;

impl Designer<'_> {
    pub(super) fn access(&mut self) -> Result<()> {
        for role in keelyard_spec::Role::ALL {
            let name = self.names.machine_role(*role);
            let tags = self.tags(role.as_str(), None);
            let trust = json!({"Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"});
            self.role(name.clone(), role.as_str(), PolicyDocument::allowing(trust));
            self.add(InstanceProfile { name, role: role.to_string(), tags });
        }
        let mut addons = BTreeSet::new();
        for grant in self.design.blueprint.grants(&self.design.id) {
            let role = match &grant.principal {
                Principal::Machines(role) => role.to_string(),
                Principal::ServiceAccounts { addon, subjects } => {
                    let role = format!("irsa-{addon}");
                    if addons.insert(role.clone()) {
                        let name = self.names.addon_role(addon);
                        let trust = self.web_identity_trust(subjects)?;
                        self.role(name, &role, trust);
                    }
                    role
                }
            };
            match grant.permissions {
                CloudPermissions::Iam(document) => {
                    self.add(InlinePolicy { role, name: grant.name, document: PolicyDocument::new(document) })
                }
                CloudPermissions::Managed(arn) => self.add(PolicyAttachment { role, arn }),
                other => bail!("AWS cannot grant {other:?}"),
            }
        }
        if self.settings.irsa { self.discovery() } else { Ok(()) }
    }

    fn role(&mut self, name_in_iam: String, name: &str, trust: PolicyDocument) {
        let permissions_boundary = self.settings.permissions_boundary.clone();
        self.add(IamRole { name: name_in_iam, trust, permissions_boundary, tags: self.tags(name, None) });
    }

    fn web_identity_trust(&self, subjects: &[String]) -> Result<PolicyDocument> {
        let issuer = self.names.issuer(&self.settings.region);
        let host = issuer.trim_start_matches("https://");
        Ok(PolicyDocument::allowing(json!({
            "Principal": {"Federated": OidcProvider::arn(&self.settings.region, &self.account()?, &issuer)},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {"StringEquals": {format!("{host}:sub"): subjects, format!("{host}:aud"): STS_AUDIENCE}},
        })))
    }

    fn discovery(&mut self) -> Result<()> {
        let region = &self.settings.region;
        let name = self.names.discovery_bucket();
        let url = self.names.issuer(region);
        let partition = aws_partition(region);
        let readable = [DISCOVERY, KEYS].map(|key| format!("arn:{partition}:s3:::{name}/{key}"));
        self.add(Bucket {
            name,
            blocks: ["BlockPublicAcls", "IgnorePublicAcls"].map(str::to_owned).into(),
            policy: PolicyDocument::allowing(json!({"Principal": "*", "Action": "s3:GetObject", "Resource": readable})),
            tags: self.tags(Bucket::NAME, None),
        });
        let discovery = json!({
            "issuer": url,
            "jwks_uri": format!("{url}/{KEYS}"),
            "authorization_endpoint": "urn:kubernetes:programmatic_authorization",
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
            "claims_supported": ["sub", "iss"],
        });
        let keys = json!({"keys": [json_web_key(&self.design.service_account_key)?]});
        for (key, content) in [(DISCOVERY, discovery), (KEYS, keys)] {
            self.add(BucketObject { key: key.to_owned(), content: format!("{content:#}\n") });
        }
        let audiences = [STS_AUDIENCE.to_owned()].into();
        self.add(OidcProvider { url, audiences, tags: self.tags(OidcProvider::NAME, None) });
        Ok(())
    }
}

/// The public key as a JWK. Its `kid` is the one that the API server puts in its tokens: a digest of the key's DER.
fn json_web_key(public_pem: &str) -> Result<Value> {
    let pem = pem::parse(public_pem)?;
    let (_, info) = SubjectPublicKeyInfo::from_der(pem.contents()).map_err(|error| anyhow!("{error}"))?;
    let Ok(PublicKey::RSA(key)) = info.parsed() else { bail!("the key of service accounts is not RSA") };
    let number = |bytes: &[u8]| text::base64_url(bytes.strip_prefix(&[0]).unwrap_or(bytes));
    let id = text::base64_url(text::sha256(pem.contents()));
    Ok(
        json!({"kty": "RSA", "alg": "RS256", "use": "sig", "kid": id, "n": number(key.modulus), "e": number(key.exponent)}),
    )
}
