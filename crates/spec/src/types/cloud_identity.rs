//! The identities and permissions that the user gives to a cloud's machines and to workloads.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Role;

/// The user's policies for one IAM role.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IamPolicies {
    /// The ARNs of managed policies to attach.
    #[serde(rename = "policyARNs", default, skip_serializing_if = "Vec::is_empty")]
    pub policy_arns: Vec<String>,
    /// An inline policy: an IAM policy document, as YAML or JSON.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub policy: Map<String, Value>,
}

impl IamPolicies {
    pub fn is_empty(&self) -> bool {
        self.policy_arns.is_empty() && self.policy.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtraPolicies {
    /// Policies for the control-plane machines' role. Every host-network pod on those machines can use them too.
    #[serde(default, skip_serializing_if = "IamPolicies::is_empty")]
    pub control_plane: IamPolicies,
    /// Policies for the workers' role. Every host-network pod on the workers can use them too.
    #[serde(default, skip_serializing_if = "IamPolicies::is_empty")]
    pub workers: IamPolicies,
}

impl ExtraPolicies {
    /// The policies of the machines with this role.
    pub fn of(&self, role: Role) -> &IamPolicies {
        match role {
            Role::ControlPlane => &self.control_plane,
            Role::Worker => &self.workers,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.control_plane.is_empty() && self.workers.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceAccountRole {
    /// The service account's namespace.
    pub namespace: String,
    /// The service account's name. You or your chart create the service account, and it needs no annotation.
    pub name: String,
    #[serde(flatten)]
    pub policies: IamPolicies,
}

impl ServiceAccountRole {
    /// The service account as `namespace/name`.
    pub fn account(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// The AWS partition of a region, as it appears in an ARN.
pub fn aws_partition(region: &str) -> &'static str {
    if region.starts_with("cn-") {
        "aws-cn"
    } else if region.starts_with("us-gov-") {
        "aws-us-gov"
    } else {
        "aws"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccounts {
    /// The email address of the service account for the control-plane machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<String>,
    /// The email address of the service account for the workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<String>,
}

impl ServiceAccounts {
    /// The email address of the user's account for the machines with this role.
    pub fn of(&self, role: Role) -> Option<&str> {
        match role {
            Role::ControlPlane => self.control_plane.as_deref(),
            Role::Worker => self.workers.as_deref(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.control_plane.is_none() && self.workers.is_none()
    }
}
