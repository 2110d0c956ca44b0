#!/bin/sh
# Arguments: OWNER_FILE CLUSTER NODE. Marks the host as that node of that cluster, unless another cluster has it.
set -eu
export LC_ALL=C
state=${1%/*}
umask 077
mkdir -p "$state"
part=$state/claim.$$
trap 'rm -f "$part"; rmdir "$state" 2>/dev/null || true' EXIT
# printf, unlike the shell's echo, says why it cannot write.
write() { env printf '%s\n' "$1" >"$part" && sync "$part"; }

if [ ! -e "$1" ]; then
    write "$2"
    # Of two clusters that come at once, only one can make the link.
    ln "$part" "$1" || [ -e "$1" ]
    rm "$part"
fi
if [ "$(cat "$1")" != "$2" ]; then
    echo "it belongs to another keelyard cluster, whose id is $(cat "$1")" >&2
    exit 1
fi
write "$3"
mv -f "$part" "$state/name"
