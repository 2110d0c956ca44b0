//! Settings that keep systemd-networkd and NetworkManager away from the pod network's devices and routes.

use keelyard_spec::Cni;

use crate::catalog;

/// When networkd starts, it removes foreign routing rules, and foreign routes that have no link.
///
/// Cilium has such rules, and Calico such routes. The other networks have only routes over links of their own.
pub fn networkd(cni: Cni) -> Option<&'static str> {
    let text = "# Written by keelyard.\n[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n";
    matches!(cni, Cni::Cilium | Cni::Calico).then_some(text)
}

/// Adds the pod network's devices to those that NetworkManager leaves alone.
pub fn network_manager(cni: Cni) -> Option<String> {
    let network = catalog::pod_network(cni)?;
    let devices = network.tunnel_devices.iter().chain([&network.pod_device]);
    let names: Vec<_> = devices.map(|device| format!("interface-name:{device}")).collect();
    Some(format!("# Written by keelyard.\n[keyfile]\nunmanaged-devices+={}\n", names.join(";")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_network_gets_only_the_settings_that_it_needs() {
        let calico = network_manager(Cni::Calico).unwrap();
        assert!(calico.ends_with("unmanaged-devices+=interface-name:vxlan.calico;interface-name:cali*\n"), "{calico}");
        assert!(networkd(Cni::Cilium).is_some());
        assert_eq!(networkd(Cni::Builtin), None);
        assert_eq!(networkd(Cni::None), None);
        assert_eq!(network_manager(Cni::None), None);
    }
}
