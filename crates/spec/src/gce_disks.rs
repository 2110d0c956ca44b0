//! The disk types that each Compute Engine machine series supports. An unknown series or type is left to the cloud.

pub const PD_BALANCED: &str = "pd-balanced";
pub const HYPERDISK_BALANCED: &str = "hyperdisk-balanced";

/// These series support no Persistent Disk at all.
const HYPERDISK_ONLY: &[&str] = &["a4", "a4x", "c4", "c4a", "c4d", "g4", "h4d", "m4", "n4", "n4a", "n4d", "x4"];
/// These series support Persistent Disk, but not `pd-standard`.
const NO_PD_STANDARD: &[&str] = &["a3", "c3", "c3d", "h3", "z3"];
/// Users report that these series refuse every Persistent Disk, but the table in Google's CSI driver allows the SSD
/// ones.
const DISPUTED: &[&str] = &["c4a", "n4"];

fn series(machine_type: &str) -> &str {
    machine_type.split_once('-').map_or(machine_type, |(series, _)| series)
}

/// Whether machines of this type support only Hyperdisk.
pub fn needs_hyperdisk(machine_type: &str) -> bool {
    HYPERDISK_ONLY.contains(&series(machine_type))
}

/// The boot disk's type in a new pool that names none.
pub fn default_type(machine_type: &str) -> &'static str {
    if needs_hyperdisk(machine_type) { HYPERDISK_BALANCED } else { PD_BALANCED }
}

/// Whether the cloud is known to refuse this pair.
pub fn is_refused(machine_type: &str, disk_type: &str) -> bool {
    if needs_hyperdisk(machine_type) {
        return disk_type.starts_with("pd-");
    }
    disk_type == "pd-standard" && NO_PD_STANDARD.contains(&series(machine_type))
}

/// Whether a pair that [`is_refused`] may work in some projects after all.
pub(crate) fn is_disputed(machine_type: &str, disk_type: &str) -> bool {
    DISPUTED.contains(&series(machine_type)) && [PD_BALANCED, "pd-ssd"].contains(&disk_type)
}

/// Whether a pool that names no disk type can keep the one that it has, when its machine type changes.
pub(crate) fn survives_machine_change(disk_type: &str, from: &str, to: &str) -> bool {
    let leaves_hyperdisk = needs_hyperdisk(from) && !needs_hyperdisk(to);
    from == to || !(leaves_hyperdisk || is_refused(to, disk_type))
}
