//! What the AWS provider keeps in state. Each key and its type are part of the stored format.

use std::collections::BTreeSet;

use keelyard_cloud::{Note, NoteMap};
use keelyard_spec::{AwsProvider, Role, Spec};
use serde::{Deserialize, Serialize};

use crate::layout::NetworkLayout;

pub const ACCOUNT: Note<String> = Note::new("account");
pub const LAYOUT: Note<NetworkLayout> = Note::new("layout");
/// The device name of an image's boot disk, by the image's id.
pub const BOOT_DEVICES: NoteMap<String> = NoteMap::new("bootDevice/");
pub const MANAGED: Note<ManagedReferences> = Note::new("managed");

/// What the spec names or has named, among the things that cannot carry the cluster's id.
///
/// keelyard removes these when they leave the spec, and leaves alone whatever else of their kinds it finds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ManagedReferences {
    /// The keys of `cloudLabels`.
    pub label_keys: BTreeSet<String>,
    pub attachments: BTreeSet<Attachment>,
    /// The ARNs of permissions boundaries.
    pub boundaries: BTreeSet<String>,
    pub dns_names: BTreeSet<DnsName>,
}

/// A managed policy on a role.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attachment {
    /// The machines' role, such as `worker`, or the subject of a service account's tokens.
    pub holder: String,
    pub arn: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DnsName {
    /// The hosted zone's id.
    pub zone: String,
    /// In lower case, without the final dot.
    pub name: String,
}

impl DnsName {
    /// The record that keelyard is to keep for the API, if any.
    pub fn of(spec: &Spec) -> Option<Self> {
        let dns = spec.api_dns()?;
        let zone = dns.zone.as_deref()?.trim_start_matches("/hostedzone/").to_owned();
        Some(Self { zone, name: plain_dns_name(&dns.name) })
    }
}

/// Route 53 returns names in lower case, with a final dot.
pub fn plain_dns_name(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

impl ManagedReferences {
    pub fn of(spec: &Spec, settings: &AwsProvider) -> Self {
        let labels = spec.pools.iter().map(|pool| &pool.cloud_labels).chain([&spec.cloud_labels]);
        let mut holders = Vec::new();
        for role in Role::ALL {
            holders.push((role.to_string(), settings.extra_policies.of(*role)));
        }
        for role in &settings.service_account_roles {
            holders.push((format!("system:serviceaccount:{}:{}", role.namespace, role.name), &role.policies));
        }
        let mut attachments = BTreeSet::new();
        for (holder, policies) in holders {
            let attachment = |arn: &String| Attachment { holder: holder.clone(), arn: arn.clone() };
            attachments.extend(policies.policy_arns.iter().map(attachment));
        }
        Self {
            label_keys: labels.flat_map(|labels| labels.keys().cloned()).collect(),
            attachments,
            boundaries: settings.permissions_boundary.iter().cloned().collect(),
            dns_names: DnsName::of(spec).into_iter().collect(),
        }
    }

    pub fn extend(&mut self, other: Self) {
        let Self { label_keys, attachments, boundaries, dns_names } = other;
        self.label_keys.extend(label_keys);
        self.attachments.extend(attachments);
        self.boundaries.extend(boundaries);
        self.dns_names.extend(dns_names);
    }
}
