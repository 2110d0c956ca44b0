//! Reads `certificates` and `etcd`. Automatic maintenance restarts the control plane, so it is the default only for new
//! clusters.

use super::field::Field;
use crate::types::{Certificates, EtcdMaintenance, Lifetime, Spec};

pub(super) fn certificates(field: &Field, previous: Option<&Spec>) -> Certificates {
    let for_new_cluster = Certificates { auto_renew: true, lifetime: Lifetime::default() };
    let defaults = previous.map_or(for_new_cluster, |spec| spec.certificates);
    field.object(|fields| Certificates {
        auto_renew: fields.get("autoRenew").boolean().unwrap_or(defaults.auto_renew),
        lifetime: fields.get("lifetime").parse().unwrap_or(defaults.lifetime),
    })
}

pub(super) fn etcd(field: &Field, previous: Option<&Spec>) -> EtcdMaintenance {
    let default = previous.is_none_or(|spec| spec.etcd.auto_defragment);
    field
        .object(|fields| EtcdMaintenance { auto_defragment: fields.get("autoDefragment").boolean().unwrap_or(default) })
}
