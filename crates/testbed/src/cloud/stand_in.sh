#!/stand-in/busybox sh
# shellcheck shell=dash
# Runs in place of an add-on's program. It takes the ports that its container declares, and leads each to a server that
# answers every probe. So a clash of ports ends it, as it would the real program.
set -eu
busybox=/stand-in/busybox
# A hook or a probe's command, and not the container's own.
[ $$ = 1 ] || exit 0
trap 'exit 0' TERM
trap 'exit 1' USR1

read -r server asking answering </stand-in/server
container=$($busybox sed -n 's|.*/pods/\([^/]*\)/containers/\([^/]*\)/.* /dev/termination-log .*|\1/\2|p' /proc/self/mountinfo)
until ports=$($busybox wget -T 5 -qO- "http://$server:$asking/ports/$container"); do $busybox sleep 1; done
[ "$ports" != init ] || exit 0
for port in $ports; do
    { $busybox nc -ll -p "$port" -e $busybox nc "$server" "$answering" || kill -USR1 1; } &
done
$busybox sleep 2147483647 &
wait
