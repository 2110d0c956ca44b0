#!/bin/sh
# Arguments: LOADER_SHA256 CLUSTER POOL HOST:PORT. Fetches the loader from the join service, and runs it.
set -eu
ca=${0%/*}/ca.crt digest=$1
shift
curl --fail --silent --show-error --noproxy '*' --connect-timeout 10 --max-time 60 --cacert "$ca" --capath "${0%/*}" \
    --connect-to "::$3" --output loader https://join.keelyard.invalid/v1/loader
echo "$digest  loader" | sha256sum --check --quiet
exec sh loader "$ca" "$@"
