//! Checks the limits on a pool's rolling updates.

use super::checker::{Checker, pool_path};
use crate::{CountOrPercent, Pool, Role};

pub fn check(checker: &mut Checker) {
    for (index, pool) in checker.spec.pools.iter().enumerate() {
        if pool.role == Role::ControlPlane {
            control_plane(checker, index, pool);
        } else {
            workers(checker, index, pool);
        }
    }
}

fn control_plane(checker: &mut Checker, index: usize, pool: &Pool) {
    let rollout = pool.rollout;
    if rollout.restart_budget(pool.count as usize) > 1 || rollout.max_surge.is_some() {
        let message =
            format!("pool `{}` is part of the control plane, which is always rolled one node at a time", pool.name);
        checker.warning(&[pool_path(index, "rollout")], message).fix("remove `rollout`");
    }
}

fn workers(checker: &mut Checker, index: usize, pool: &Pool) {
    let provider_kind = checker.spec.provider.kind();
    let max_unavailable = pool_path(index, "rollout.maxUnavailable");
    let max_surge = pool_path(index, "rollout.maxSurge");
    // On `local` and `hosts`, `maxSurge` is refused in `pools.rs`, with the other fields that are only for clouds.
    if pool.rollout.max_surge.is_some() && provider_kind.is_cloud() && !provider_kind.has_scaling_groups() {
        let message = format!(
            "{max_surge} has no effect on provider `{provider_kind}`: a worker's successor takes over its name and address, so \
             it starts only once the worker is gone"
        );
        let fix = "remove it; to keep the pool's capacity during a roll, raise `count` first and lower it afterwards";
        checker.warning(&[&max_surge], message).fix(fix);
    }

    if !pool.rollout.max_unavailable.is_some_and(CountOrPercent::is_zero) {
        return;
    }
    if !provider_kind.has_scaling_groups() {
        let message = format!("{max_unavailable} is 0, so no node of pool `{}` could ever be restarted", pool.name);
        checker.error(&[&max_unavailable], message).fix("write 1 or more, or remove it");
    } else if pool.rollout.max_surge.is_some_and(CountOrPercent::is_zero) {
        let message = format!("maxUnavailable and maxSurge are both 0, so pool `{}` could never be rolled", pool.name);
        checker.error(&[&max_unavailable, &max_surge], message).fix("raise one of them");
    }
}
