//! One AWS account: moto, and the credentials of the account's instances.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

use super::xml::XmlElement;
use crate::moto::Moto;
use crate::mutex::lock;
use crate::shell::sha256;
use crate::web::{HttpReply, HttpRequest};

/// The id of moto's account.
pub const ACCOUNT: &str = "123456789012";

pub struct Account {
    /// Calls are serialized, so that none reads a resource that is half created.
    pub moto: Mutex<Moto>,
    /// The number of calls that may have changed something. Reading all of moto is slow, so it is done only after one.
    pub writes: AtomicUsize,
    /// By the instance's id. As on AWS, credentials outlive their instance.
    pub identities: Mutex<BTreeMap<String, InstanceIdentity>>,
    seed: String,
}

pub struct InstanceIdentity {
    pub profile: String,
    pub hop_limit: u32,
    pub needs_token: bool,
}

pub struct RoleCredentials {
    pub key_id: String,
    pub secret: String,
    pub token: String,
}

impl Account {
    pub fn start() -> Result<Self> {
        Ok(Self {
            moto: Mutex::new(Moto::start_strict()?),
            writes: AtomicUsize::new(0),
            identities: Mutex::default(),
            seed: fs_err::read_to_string("/proc/sys/kernel/random/uuid")?,
        })
    }

    pub fn read(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> Result<XmlElement> {
        XmlElement::parse(&lock(&self.moto).query(service, action, parameters)?)
    }

    pub fn forward(&self, request: &HttpRequest) -> Result<HttpReply> {
        let reply = request.send(lock(&self.moto).url());
        if let Some(action) = request.parameter("Action") {
            self.count_write(&action);
        }
        reply
    }

    pub fn count_write(&self, action: &str) {
        if !["Describe", "Get", "List"].iter().any(|verb| action.starts_with(verb)) {
            self.writes.fetch_add(1, Ordering::SeqCst);
        }
    }

    pub fn role(&self, instance: &str) -> Result<String> {
        let profile = lock(&self.identities).get(instance).context("no such instance")?.profile.clone();
        let reply = self.read("iam", "GetInstanceProfile", &[("InstanceProfileName", &profile)])?;
        reply.texts("*/InstanceProfile/Roles/member/RoleName").pop().context("the instance's profile has no role")
    }

    pub fn secret(&self, instance: &str, purpose: &str) -> String {
        sha256([&self.seed, instance, purpose].join(" "))
    }

    pub fn credentials(&self, instance: &str) -> RoleCredentials {
        RoleCredentials {
            key_id: format!("ASIA{:.16}", self.secret(instance, "id").to_uppercase()),
            secret: self.secret(instance, "secret"),
            // A real token has these characters too, which must be escaped in a query.
            token: format!("{}/+=", self.secret(instance, "session")),
        }
    }
}
