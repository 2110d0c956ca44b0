#!/stand-in/busybox sh
# shellcheck shell=dash
# Runs instead of an add-on's binary. It binds the ports that its container declares, and forwards each to a server that
# answers every probe. So a port conflict makes it exit, as the real binary would.
set -eu
busybox=/stand-in/busybox
# Any other process than PID 1 is a hook or a probe's command, which succeeds at once.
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
