#!/bin/sh
# keelyard's loader, version 1. User data pins its digest, so not a byte of it may change.
# Arguments: CA CLUSTER POOL HOST:PORT. Fetches the pool's keelyard-node into the current folder, and lets it join.
set -eu
ca=$1 cluster=$2 pool=$3 endpoint=$4

fetch() {
    curl --fail --silent --show-error --noproxy '*' --connect-timeout 10 --max-time 300 --cacert "$ca" \
        --capath "${ca%/*}" --connect-to "::$endpoint" "https://join.keelyard.invalid/v1/$1"
}

is_current() {
    [ -f keelyard-node ] && echo "$digest  keelyard-node" | sha256sum --check --status
}

digest=$(fetch "clusters/$cluster/pools/$pool/program")
if ! is_current; then
    fetch "blobs/$digest" >keelyard-node
    is_current || { echo "keelyard-node does not have the digest $digest" >&2 && exit 1; }
fi
chmod 755 keelyard-node
exec ./keelyard-node join --ca "$ca" --cluster "$cluster" --pool "$pool" --endpoint "$endpoint"
