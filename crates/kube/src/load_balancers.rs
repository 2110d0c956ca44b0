//! Takes a node out of the load balancers of Services, and puts it back.
//!
//! A cordon does not do that, because cloud controller managers check only the label [`EXCLUSION_LABEL`].

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::node::{EXCLUSION_ANNOTATION, EXCLUSION_LABEL, excluded_since, is_excluded_from_load_balancers};
use crate::{Api, Kind, ListScope, Node};

impl Api {
    /// A node that already has the label is left alone, so that keelyard does not remove an operator's label later.
    pub async fn exclude_from_load_balancers(&self, node: &str, now: Timestamp) -> Result<()> {
        let patch = exclusion_patch(Some(now));
        self.patch_node_if(node, &patch, |node| !is_excluded_from_load_balancers(node)).await
    }

    /// Undoes [`Api::exclude_from_load_balancers`], from this run or an earlier one.
    pub async fn include_in_load_balancers(&self, node: &str) -> Result<()> {
        self.patch_node_if(node, &exclusion_patch(None), |node: &Node| excluded_since(node).is_some()).await
    }

    /// Whether any load balancer may send traffic to the nodes. An Ingress's load balancer uses a NodePort Service.
    pub async fn has_node_ports(&self) -> Result<bool> {
        let services = self.list(&Kind::SERVICE, &ListScope::all()).await?;
        Ok(services.iter().any(|service| matches!(service["spec"]["type"].as_str(), Some("LoadBalancer" | "NodePort"))))
    }
}

fn exclusion_patch(since: Option<Timestamp>) -> Value {
    json!({"metadata": {
        "labels": {EXCLUSION_LABEL: since.map(|_| "true")},
        "annotations": {EXCLUSION_ANNOTATION: since.map(|since| since.to_string())},
    }})
}
