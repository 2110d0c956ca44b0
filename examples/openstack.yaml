# A cluster on OpenStack.
# Replace the clouds.yaml entry, the bucket, the flavors, the image and the address ranges with your own.
# See docs/openstack.md.
name: prod
state: s3://example-clusters/state
deletionProtection: true

provider:
  openstack:
    cloud: mycloud
    externalNetwork: public

pools:
  - {name: control, role: control-plane, count: 3, machineType: m1.large, image: debian-13}
  - {name: workers, count: 3, machineType: m1.xlarge, image: debian-13}

firewall:
  apiAccess: [198.51.100.0/24]
  sshAccess: [198.51.100.0/24]

addons: [monitoring]
