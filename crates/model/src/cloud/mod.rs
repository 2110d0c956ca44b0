//! The names and facts on which a cloud's resources, its add-ons and the join service must agree.

mod checks;
mod credentials;
pub(crate) mod explain;
mod grant;
mod grants;
pub(crate) mod iam;
mod scaling;
mod user_policies;

use std::collections::BTreeMap;
use std::fmt;

pub use keelyard_spec::aws_partition;
use keelyard_spec::{Pool, Role, Spec};
use serde::{Deserialize, Serialize};

pub(crate) use self::checks::run as check;
pub use self::credentials::issuers;
pub(crate) use self::credentials::role_arn;
pub use self::grant::{CloudPermissions, Grant, Principal, gcs_condition};
pub(crate) use self::grants::{compute_permissions, user_grant_name};
pub(crate) use self::scaling::discovery_tag;
pub use self::scaling::{autoscaler_env, autoscaler_tags, zone_share};
pub(crate) use self::user_policies::principal_name;

/// The keys of [`CloudFacts::values`].
pub mod fact {
    /// AWS: the account's number.
    pub const ACCOUNT: &str = "account";
    /// The id of the VPC or network; on GCE, its name.
    pub const NETWORK: &str = "network";
    /// The id of a subnet that the nodes are in; on GCE, its name.
    pub const SUBNET: &str = "subnet";
    /// The id of the security group that the cloud's controllers may edit.
    pub const CONTROLLERS_GROUP: &str = "controllersGroup";
    /// AWS: the URL of the termination handler's queue.
    pub const QUEUE: &str = "queue";
    /// OpenStack: Keystone's URL.
    pub const AUTH_URL: &str = "authURL";
    /// OpenStack: the region, if one was chosen.
    pub const REGION: &str = "region";
    /// OpenStack: which interface of the catalog's endpoints to use, such as `public`.
    pub const INTERFACE: &str = "interface";
    /// OpenStack: the private CA of its endpoints as PEM, if they have one.
    pub const CA: &str = "ca";
    /// OpenStack: the id of the network that floating addresses come from, if there is one.
    pub const EXTERNAL_NETWORK: &str = "externalNetwork";
    /// OpenStack: `true` if it has Octavia.
    pub const LOAD_BALANCERS: &str = "loadBalancers";
    /// OpenStack: Octavia's provider, such as `ovn`.
    pub const LOAD_BALANCER_PROVIDER: &str = "loadBalancerProvider";
    /// OpenStack: the id of Octavia's flavor, if the spec names one.
    pub const LOAD_BALANCER_FLAVOR: &str = "loadBalancerFlavor";
    /// OpenStack: `true` if the operator's settings switch off the verification of its endpoints' certificates.
    pub const TLS_INSECURE: &str = "tlsInsecure";
    /// OpenStack: `false` if it lacks Cinder.
    pub const VOLUMES: &str = "volumes";
    /// OpenStack: `true` if the cluster was created in zones that Cinder has too. The spec's `volumeTopology` overrides
    /// it.
    pub const VOLUME_TOPOLOGY: &str = "volumeTopology";
}

/// The keys of [`CloudFacts::secrets`].
pub mod secret {
    /// OpenStack: the add-ons' application credential.
    pub const CREDENTIAL_ID: &str = "credentialID";
    pub const CREDENTIAL_SECRET: &str = "credentialSecret";
    /// OpenStack: the client certificate that its endpoints ask for, and its key, as PEM.
    pub const CLIENT_CERT: &str = "clientCert";
    pub const CLIENT_KEY: &str = "clientKey";
    /// An admission webhook's serving certificate, its key and its CA, as PEM. Each goes through [`of_addon`].
    pub const WEBHOOK_CERT: &str = "webhookCert";
    pub const WEBHOOK_KEY: &str = "webhookKey";
    pub const WEBHOOK_CA: &str = "webhookCA";

    /// The key of one add-on's copy of a secret that several add-ons have.
    pub fn of_addon(addon: &str, secret: &str) -> String {
        format!("{addon}/{secret}")
    }
}

pub const AUTOSCALER: &str = "cluster-autoscaler";
pub const LOAD_BALANCER_CONTROLLER: &str = "aws-load-balancer-controller";
pub const TERMINATION_HANDLER: &str = "node-termination-handler";
pub const POD_IDENTITY_WEBHOOK: &str = "pod-identity-webhook";
pub const METADATA_PROXY: &str = "metadata-proxy";

/// This label has the value `true` on nodes that conceal their metadata.
pub const METADATA_PROXY_LABEL: &str = "cloud.google.com/metadata-proxy-ready";
/// The key of the taint that a new Node has until the cloud's controller has seen it.
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// The audience of the tokens that pods exchange for a role under IRSA.
pub const STS_AUDIENCE: &str = "sts.amazonaws.com";

/// The tag that holds the cluster's id. On GCE, where a label has no dot or slash, [`GCE_CLUSTER_LABEL`].
pub const CLUSTER_TAG: &str = "keelyard.io/cluster";
/// The tag that holds a machine's pool. On GCE, [`GCE_POOL_LABEL`].
pub const POOL_TAG: &str = "keelyard.io/pool";
pub const GCE_CLUSTER_LABEL: &str = "keelyard-cluster";
pub const GCE_POOL_LABEL: &str = "keelyard-pool";

/// What is known about a cluster's cloud only once its resources exist.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloudFacts {
    /// The cluster's id.
    pub id: String,
    #[serde(rename = "facts")]
    pub values: BTreeMap<String, String>,
    /// Credentials that were issued for add-ons.
    #[serde(skip)]
    pub secrets: BTreeMap<String, String>,
}

impl CloudFacts {
    /// The id of a cluster that was never applied.
    pub const PLACEHOLDER_ID: &str = "000000000000";

    /// A fact, or a placeholder for one that is not known yet.
    pub fn fact(&self, key: &str) -> String {
        self.values.get(key).cloned().unwrap_or_else(|| format!("{key}-placeholder"))
    }

    /// A secret, or a placeholder for one that has not been issued yet.
    pub fn secret(&self, key: &str) -> String {
        self.secrets.get(key).cloned().unwrap_or_else(|| format!("{key}-placeholder"))
    }
}

impl fmt::Debug for CloudFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CloudSite").field("id", &self.id).field("facts", &self.values).finish_non_exhaustive()
    }
}

/// The names of a cluster's cloud resources. They are unique, even among clusters of the same name.
#[derive(Clone, Copy, Debug)]
pub struct CloudNames<'a> {
    pub cluster: &'a str,
    pub id: &'a str,
}

impl<'a> CloudNames<'a> {
    pub fn new(spec: &'a Spec, id: &'a str) -> Self {
        Self { cluster: &spec.name, id }
    }

    /// `<cluster>-<part>-<id>` in at most `limit` characters, from 24 up: lower-case letters, digits and inner hyphens,
    /// with a letter first. A shortened name holds a hash of the part, and still ends in the id.
    pub fn of(&self, part: &str, limit: usize) -> String {
        let sanitize = |text: &str| text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let mut stem = sanitize(format!("{}-{part}", self.cluster).trim_end_matches('-'));
        // AWS and Google reserve these prefixes.
        let is_reserved = ["internal-", "sg-", "goog"].iter().any(|start| format!("{stem}-").starts_with(start));
        if is_reserved || !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
            stem.insert(0, 'k');
        }
        let max_stem_length = limit.saturating_sub(self.id.len() + 1);
        if stem.len() > max_stem_length || sanitize(part) != part {
            stem.truncate(max_stem_length.saturating_sub(7));
            stem = format!("{}-{}", stem.trim_end_matches('-'), short_hash(part));
        }
        format!("{stem}-{}", self.id)
    }

    /// The cluster's name for the cloud's own controllers, as in the tag `kubernetes.io/cluster/<this>`.
    pub fn cluster_name_for_controllers(&self) -> String {
        self.of("", 40)
    }

    /// AWS: the key of the tag by which the controllers recognize the cluster's resources.
    pub fn controllers_tag(&self) -> String {
        format!("kubernetes.io/cluster/{}", self.cluster_name_for_controllers())
    }

    /// AWS: the termination handler's queue.
    pub fn queue(&self) -> String {
        self.of("termination", 80)
    }

    /// A pool's scaling group. GCE has one in each zone, and leaves a base name 58 characters.
    pub fn group(&self, pool: &str) -> String {
        self.of(pool, 58)
    }

    /// GCE: the group for one of a pool's `extraMachineTypes`. The name is unique, since no pool's name has a `_`.
    pub fn extra_group(&self, pool: &str, machine_type: &str) -> String {
        self.group(&format!("{pool}_{machine_type}"))
    }

    /// GCE: the pool's groups in each of its zones, since a zonal group has only one machine type.
    pub fn groups_by_type(&self, pool: &Pool) -> Vec<String> {
        let extra = pool.extra_machine_types.iter().map(|machine_type| self.extra_group(&pool.name, machine_type));
        [self.group(&pool.name)].into_iter().chain(extra).collect()
    }

    /// GCE: the zone and name of each of the pool's groups, in the order in which they are filled.
    pub fn zonal_groups(&self, pool: &Pool) -> Vec<(String, String)> {
        let mut groups = Vec::new();
        for name in self.groups_by_type(pool) {
            groups.extend(pool.zones.iter().map(|zone| (zone.clone(), name.clone())));
        }
        groups
    }

    /// AWS: the IAM role and instance profile of the machines with this role.
    pub fn machine_role(&self, role: Role) -> String {
        self.of(&role.to_string(), 64)
    }

    /// AWS: the IAM role that an add-on or a workload gets through its service account.
    pub fn addon_role(&self, addon: &str) -> String {
        self.of(&format!("irsa-{addon}"), 64)
    }

    /// AWS: the public bucket with the OIDC discovery documents.
    pub fn discovery_bucket(&self) -> String {
        format!("keelyard-oidc-{}", self.id)
    }

    /// AWS: the issuer of service-account tokens under IRSA.
    pub fn issuer(&self, region: &str) -> String {
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        format!("https://{}.s3.{region}.{domain}", self.discovery_bucket())
    }
}

/// Six hexadecimal digits that stay the same from one release to the next, by FNV-1a.
fn short_hash(text: &str) -> String {
    let hash = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{:06x}", hash >> 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fit_their_limit_and_stay_distinct() {
        let names = |cluster| CloudNames { cluster, id: "0123456789ab" };
        assert_eq!(names("prod.example").of("api", 32), "prod-example-api-0123456789ab");
        assert_eq!(names("1st").cluster_name_for_controllers(), "k1st-0123456789ab");
        assert_eq!(names("internal").of("api", 32), "kinternal-api-0123456789ab");
        let long = names("a-very-long-name.in-a-long-domain.example.org");
        let [one, other] = ["api", "api-internal"].map(|part| long.of(part, 32));
        assert!(one != other && one.len() <= 32 && other.len() <= 32 && one.ends_with("-0123456789ab"));
        assert_ne!(names("a").of("b.c", 63), names("a").of("b-c", 63));
    }
}
