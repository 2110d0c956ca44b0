name: demo
provider: openstack
firewall: {sshAccess: [198.51.100.0/24]}
pools:
  - {name: control, role: control-plane, machineType: m1.large, image: debian-13}
  - {name: workers, machineType: m1.large, image: debian-13}
