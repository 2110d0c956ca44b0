# shellcheck shell=bash
# What only the slow suites and scripts/dist run. It goes under target/, where it starts no service and shadows no program of the user's.

tools=$(target_directory)/tools
PATH=$tools/python/bin:$tools/tofu/bin:$PATH:$tools/helm/bin:$tools/debian/usr/bin:$tools/openstack/bin
export KEELYARD_TEST_UNSTABLE=$tools/unstable

# Runs a command that fills $tools/NAME, unless it did so before with the same RECIPE.
provide() {
    local directory=$tools/$1 recipe=$2
    shift 2
    [ "$(cat "$directory/.recipe" 2>/dev/null)" != "$recipe" ] || return 0
    say "Installing into $directory"
    as_builder rm -rf "$directory"
    as_builder mkdir -p "$tools"
    "$@"
    as_builder tee "$directory/.recipe" <<<"$recipe" >/dev/null
}

from_conda() {
    has micromamba || die "installing ${*:2} needs micromamba; install it"
    as_builder micromamba create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "${@:2}"
}

make_python() {
    from_conda "$1" python=3.11 pip "${@:3}"
    as_builder "$tools/$1/bin/python" -m pip install --quiet --root-user-action ignore --requirement "$2"
}

unpack_debian() {
    local directory=$tools/$1 package
    shift
    has apt-get || die "this needs Debian or Ubuntu, for their $*"
    as_builder mkdir "$directory"
    # Fresh lists need root, so they are fetched only if the old ones fail.
    (cd "$directory" && { as_builder apt-get -qq download "$@" 2>/dev/null ||
        { apt_get update || true; as_builder apt-get -qq download "$@"; }; })
    for package in "$directory"/*.deb; do
        as_builder dpkg-deb --extract "$package" "$directory"
        as_builder rm "$package"
    done
}

# A mirror's copy of unstable's index may be past its date. Its signature is still checked.
unpack_unstable() {
    as_builder mkdir "$tools/unstable"
    as_root mmdebstrap --quiet --variant=extract --include="$1" --aptopt='Acquire::Check-Valid-Until false' sid - |
        as_builder tar --extract --directory "$tools/unstable" ./usr/bin ./usr/sbin ./usr/lib/cni
}

install_python_tools() {
    local list=scripts/test-requirements.txt
    provide python "$(cat $list)" make_python python $list
}

install_slow_tools() {
    local debian=(docker-registry ignition cloud-init)
    install_missing ssh=openssh-client dpkg-shlibdeps=dpkg-dev skopeo=skopeo iptables=iptables
    install_python_tools
    provide helm helm from_conda helm kubernetes-helm
    provide debian "${debian[*]}" unpack_debian debian "${debian[@]}"
}

install_long_tools() {
    local runtime=containerd,runc,containernetworking-plugins
    provide unstable $runtime unpack_unstable $runtime
}

install_actionlint() {
    provide actionlint actionlint from_conda actionlint actionlint
}

install_cloud_tools() {
    local tofu=(opentofu=1.11.5 terraform-provider-{aws=6.46.0,google=7.33.0,openstack=1.31.0})
    local list=crates/keelyard/tests/openstack/services/requirements.txt
    provide tofu "${tofu[*]}" from_conda tofu "${tofu[@]}"
    provide openstack "$(cat $list)" make_python openstack $list mysql-server=9.6.0
}
