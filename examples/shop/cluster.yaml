# A web shop on your own machine: an Ingress, two web servers, Redis on a volume, and NetworkPolicies.
# docs/getting-started.md walks through it.
name: shop

provider:
  local:
    uplink: false                    # The shop needs no internet access.
    ports: [{host: 8080, to: 80}]    # Forwards http://shop.localhost:8080 to the ingress.

kubernetes:
  version: 1.33.4                    # An older version, so that you can try an upgrade.

addons:
  - ingress
  - {name: shop, manifest: app}
