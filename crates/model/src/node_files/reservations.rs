//! The CPU and memory that a node reserves for kubelet and the runtime, and for the rest of the system.

use serde_json::{Value, json};

/// A machine's size.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub cpus: usize,
    pub memory_bytes: u64,
}

impl Capacity {
    /// A node that is a container sees a machine that it shares, and may have far less than that.
    pub(super) const OF_A_CONTAINER: Self = Self { cpus: 1, memory_bytes: 2 << 30 };
}

/// For machines of up to so many processors, the millicores that are reserved for Kubernetes and for the system.
const CPU: [(u64, [u32; 2]); 4] = [(1, [30, 20]), (4, [70, 30]), (16, [140, 60]), (u64::MAX, [280, 120])];

/// For machines of up to so many MiB of memory, the MiB that are reserved for Kubernetes and for the system.
///
/// These are steps, since the size that a kernel reports differs a little from one boot to the next, and a formula
/// would then restart kubelet.
const MEMORY: [(u64, [u32; 2]); 7] = [
    (1536, [128, 64]),
    (3 << 10, [192, 128]),
    (6 << 10, [384, 256]),
    (12 << 10, [640, 384]),
    (24 << 10, [1024, 512]),
    (48 << 10, [1536, 768]),
    (u64::MAX, [2048, 1024]),
];

/// The values of `kubeReserved` and of `systemReserved`.
pub(super) fn of(capacity: Capacity) -> [Value; 2] {
    let millicores = step(&CPU, capacity.cpus as u64);
    let mebibytes = step(&MEMORY, capacity.memory_bytes >> 20);
    [0, 1].map(|part| json!({"cpu": format!("{}m", millicores[part]), "memory": format!("{}Mi", mebibytes[part])}))
}

fn step(steps: &[(u64, [u32; 2])], size: u64) -> [u32; 2] {
    steps.iter().find(|(limit, _)| size <= *limit).map(|(_, shares)| *shares).unwrap_or_default()
}
