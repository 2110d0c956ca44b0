#!/bin/sh
# Arguments: OWNER_FILE INSTALL_FOLDER PROGRAM CLUSTER [NODE]. Resets the host if it is that cluster's, and that node.
# Prints `released` if it was.
set -eu
owner=$1 state=${1%/*} install=$2 program=$3 cluster=$4 node=${5-}
[ -e "$owner" ] && [ "$(cat "$owner")" = "$cluster" ] || exit 0
[ -z "$node" ] || [ ! -e "$state/name" ] || [ "$(cat "$state/name")" = "$node" ] || exit 0

# Phases can run before the one that links the program. Of the programs in the store, only it knows the owner file.
if [ ! -x "$program" ] && [ -e "$state/journal" ]; then
    for file in "$install"/store/*; do
        if [ "$(head -c 4 "$file" | tail -c 3)" = ELF ] && grep -qF "$owner" "$file"; then
            program=$file
        fi
    done 2>/dev/null
    if [ ! -x "$program" ]; then
        echo "$program is gone; run \`keelyard apply\` to put it back, then try again" >&2
        exit 1
    fi
fi
if [ -x "$program" ]; then
    "$program" reset --cluster "$cluster" >&2
fi
rm -rf "$install" "$state"
echo released
