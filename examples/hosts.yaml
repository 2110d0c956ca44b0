# A highly available cluster on five machines that keelyard reaches over SSH.
# Replace the addresses with your own. See docs/guides/production-on-hosts.md.
name: prod
deletionProtection: true

provider:
  hosts:
    user: admin
    keyFile: ~/.ssh/id_ed25519

pools:
  - name: control
    role: control-plane
    hosts:
      - {address: 192.0.2.11, name: control-1}
      - {address: 192.0.2.12, name: control-2}
      - {address: 192.0.2.13, name: control-3}
  - name: workers
    role: worker
    hosts:
      - {address: worker-1.example.com, internalAddress: 192.0.2.21}
      - {address: worker-2.example.com, internalAddress: 192.0.2.22, port: 2222}

firewall:
  enabled: true
  apiAccess: [198.51.100.0/24]

kubernetes:
  version: 1.34
  audit: true

backups: {every: 1h, keep: 48}
