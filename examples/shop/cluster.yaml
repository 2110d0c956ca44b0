# A web shop on this machine: an Ingress, two web servers, Redis on a volume, and policies between them.
# docs/getting-started.md walks through it.
name: shop

provider:
  local:
    uplink: false                    # The shop needs nothing from outside.
    ports: [{host: 8080, to: 80}]    # http://shop.localhost:8080 leads to the ingress.

kubernetes:
  version: 1.33.4                    # One behind, so that there is something to upgrade.

addons:
  - ingress
  - {name: shop, manifest: app}
