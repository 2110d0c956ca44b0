//! Completes kubelet's configuration with the node's reservations and its pool's own settings.

use keelyard_spec::Kubernetes;
use keelyard_spec::kubelet::flag_sets_field;
use serde_json::{Map, Value, json};

use super::MachineTraits;
use super::reservations::{self, Capacity};
use crate::catalog::merged;

/// `pool` is the pool's `kubelet`. Its maps are merged key by key into `config`, and its other values replace.
pub fn with_pool_settings(
    mut config: Value,
    kubernetes: &Kubernetes,
    pool: &Map<String, Value>,
    conditions: &MachineTraits,
    capacity: Capacity,
) -> Value {
    if kubernetes.reserve_resources {
        let capacity = if conditions.in_container { Capacity::OF_A_CONTAINER } else { capacity };
        // kubelet does not start unless `reservedMemory` adds up to exactly the memory that is reserved.
        let has_flag = kubernetes.extra_args.kubelet.keys().any(|flag| flag_sets_field(flag, "reservedMemory"));
        let user_reserves_memory = has_flag || pool.contains_key("reservedMemory");
        let [for_kubernetes, for_system] = reservations::of(capacity);
        for (field, reserved) in [("kubeReserved", for_kubernetes), ("systemReserved", for_system)] {
            config[field] = if user_reserves_memory { json!({"cpu": reserved["cpu"]}) } else { reserved };
        }
    }

    // The defaults are spelled out, because setting one threshold makes kubelet switch off all the others.
    let drops_defaults = pool.get("mergeDefaultEvictionSettings") == Some(&Value::Bool(false));
    if pool.contains_key("evictionHard") && config["evictionHard"].is_null() && !drops_defaults {
        config["evictionHard"] = json!({
            "memory.available": "100Mi",
            "nodefs.available": "10%",
            "nodefs.inodesFree": "5%",
            "imagefs.available": "15%",
            "imagefs.inodesFree": "5%",
        });
    }
    merged(config, Value::Object(pool.clone()))
}
