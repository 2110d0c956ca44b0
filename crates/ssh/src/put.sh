#!/bin/sh
# Arguments: PATH MODE SIZE. Makes standard input that file, whole or not at all.
set -eu
export LC_ALL=C
directory=${1%/*}/
mkdir -p "$directory"
part=$(mktemp "$directory.keelyard-upload.XXXXXX")
trap 'rm -f "$part"' EXIT
trap 'exit 1' HUP INT PIPE TERM
cat >"$part"
# A lost connection looks like the end of the file.
if [ "$(wc -c <"$part")" -ne "$3" ]; then
    echo "the upload was cut short" >&2
    exit 1
fi
chmod "$2" "$part"
sync "$part"
mv -fT "$part" "$1"
