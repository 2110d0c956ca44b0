# A cluster in three zones on AWS, with arm64 pools that the autoscaler resizes.
# Replace the buckets and the address ranges with your own. See docs/guides/production-on-aws.md.
name: prod
state: s3://example-clusters/state
deletionProtection: true

provider:
  aws:
    region: eu-west-1
    zones: [eu-west-1a, eu-west-1b, eu-west-1c]
    irsa: true

cloudLabels: {team: platform}

pools:
  - {name: control, role: control-plane, count: 3}
  # Each zone has its own pool, so that the autoscaler can add a node in the zone of a pod's volume.
  - {name: workers-a, count: 1, minCount: 1, maxCount: 4, arch: arm64, zones: [eu-west-1a]}
  - {name: workers-b, count: 1, minCount: 1, maxCount: 4, arch: arm64, zones: [eu-west-1b]}
  - {name: workers-c, count: 1, minCount: 1, maxCount: 4, arch: arm64, zones: [eu-west-1c]}
  - {name: batch, count: 2, spot: true, taints: ["batch:NoSchedule"]}

firewall:
  apiAccess: [198.51.100.0/24]
  sshAccess: [198.51.100.0/24]

addons: [aws-load-balancer-controller, cluster-autoscaler, node-termination-handler, monitoring]

backups: {every: 1h, keep: 48, to: "s3://example-clusters/backups"}
