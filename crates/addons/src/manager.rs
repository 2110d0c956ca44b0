//! The handle on one cluster's add-ons. Its operations are in `apply`, `plan`, `prune`, `wait` and their neighbours.

use keelyard_kube::Api;

/// The field manager for server-side apply.
pub(crate) const FIELD_MANAGER: &str = "keelyard";

/// Converges one cluster's add-ons. It keeps all its state in the cluster.
#[derive(Clone)]
pub struct AddonManager {
    pub(crate) api: Api,
    pub(crate) has_load_balancers: bool,
}

impl AddonManager {
    pub fn new(api: Api) -> Self {
        Self { api, has_load_balancers: false }
    }

    /// Where keelyard serves load balancers, a LoadBalancer Service is rolled out only once it has an address.
    pub fn with_load_balancers(self, has_load_balancers: bool) -> Self {
        Self { has_load_balancers, ..self }
    }
}
