# A cluster in three zones on Google Compute Engine.
# Replace the project, the buckets and the address ranges with your own. See docs/gce.md.
name: prod
state: gs://example-state/clusters
deletionProtection: true

provider:
  gce:
    project: example-project
    region: europe-west1
    zones: [europe-west1-b, europe-west1-c, europe-west1-d]

cloudLabels: {team: platform}

pools:
  - {name: control, role: control-plane, count: 3, disk: {type: pd-ssd}}
  - {name: workers, count: 3, minCount: 3, maxCount: 12, disk: {type: pd-balanced, sizeGB: 50}}

firewall:
  apiAccess: [198.51.100.0/24]
  sshAccess: [198.51.100.0/24]

addons: [cluster-autoscaler, monitoring]

backups: {every: 1h, keep: 48, to: "gs://example-backups/clusters"}
