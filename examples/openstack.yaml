# Put your own entry of clouds.yaml, bucket, flavors, image and ranges here.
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
