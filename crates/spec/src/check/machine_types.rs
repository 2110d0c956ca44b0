//! Checks that a pool's machine types match its architecture. A name that does not show one is left to the cloud.

use super::checker::{Checker, pool_path};
use crate::{Arch, Pool, ProviderKind};

const GCE_ARM64: &[&str] = &["a4x", "c4a", "n4a", "t2a"];
const GCE_AMD64: &[&str] = &[
    "a2", "a3", "a4", "c2", "c2d", "c3", "c3d", "c4", "c4d", "custom", "e2", "f1", "g1", "g2", "h3", "m1", "m2", "m3",
    "m4", "n1", "n2", "n2d", "n4", "n4d", "t2d", "x4", "z3",
];

pub fn check(checker: &mut Checker, index: usize, pool: &Pool) {
    let types = with_paths(index, pool);
    for (machine, path) in &types {
        let implied = match checker.spec.provider.kind() {
            ProviderKind::Aws => arch_on_aws(machine),
            ProviderKind::Gce => arch_on_gce(machine),
            _ => None,
        };
        if let Some(arch) = implied.filter(|arch| *arch != pool.arch) {
            let message = format!("pool `{}` is {}, and its machine type {machine} is {arch}", pool.name, pool.arch);
            checker
                .error(&[path, &pool_path(index, "arch")], message)
                .fix(format!("set `arch: {arch}`, or choose a machine type for {}", pool.arch));
        }
    }
    checker.require_unique(types, |machine| format!("the machine type {machine} is given twice"), "remove one");
    if !pool.extra_machine_types.is_empty() && !pool.spot && checker.spec.provider.kind().has_scaling_groups() {
        let paths = ["extraMachineTypes", "spot"].map(|field| pool_path(index, field));
        checker
            .error(&paths, format!("pool `{}` has extraMachineTypes, which are for spot pools", pool.name))
            .fix("set `spot: true`, or use a pool for each type");
    }
}

/// Each of a pool's machine types, with the path of its field.
pub fn with_paths(index: usize, pool: &Pool) -> Vec<(&str, String)> {
    let mut types = Vec::new();
    if let Some(machine) = &pool.machine_type {
        types.push((machine.as_str(), pool_path(index, "machineType")));
    }
    for (position, machine) in pool.extra_machine_types.iter().enumerate() {
        types.push((machine.as_str(), pool_path(index, &format!("extraMachineTypes[{position}]"))));
    }
    types
}

/// A `g` right after the generation stands for Graviton, as in `m7gd.large`. So `g4dn.xlarge` is not one.
fn arch_on_aws(machine: &str) -> Option<Arch> {
    let family = machine.split_once('.')?.0.trim_end_matches("-flex");
    let generation = family.trim_start_matches(|c: char| c.is_ascii_lowercase());
    let options = generation.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_regular =
        options != generation && options.chars().all(|c| c.is_ascii_lowercase()) && !family.starts_with("mac");
    is_regular.then_some(if family == "a1" || options.starts_with('g') { Arch::Arm64 } else { Arch::Amd64 })
}

fn arch_on_gce(machine: &str) -> Option<Arch> {
    let series = machine.split_once('-')?.0;
    if GCE_ARM64.contains(&series) {
        Some(Arch::Arm64)
    } else if GCE_AMD64.contains(&series) {
        Some(Arch::Amd64)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_architecture_is_read_only_from_a_known_form_of_name() {
        for name in ["t4g.medium", "m7gd.large", "a1.large", "g5g.xlarge", "is4gen.large"] {
            assert_eq!(arch_on_aws(name), Some(Arch::Arm64), "{name}");
        }
        for name in ["t3.medium", "g4dn.xlarge", "m7i-flex.large", "m6a.large"] {
            assert_eq!(arch_on_aws(name), Some(Arch::Amd64), "{name}");
        }
        assert_eq!(["p6e-gb200.36xlarge", "mac2.metal", "large"].map(arch_on_aws), [None; 3]);
        let series = ["t2a-standard-1", "t2d-standard-1", "q9-standard-1"];
        assert_eq!(series.map(arch_on_gce), [Some(Arch::Arm64), Some(Arch::Amd64), None]);
    }
}
