# shellcheck shell=bash
# What the scripts share. Builds run as the user who owns the checkout; only packages and clusters need root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

[ "$(uname -s)" = Linux ] || die "local clusters need Linux; run this in a Linux virtual machine"

# shellcheck disable=SC2120 # The argument says what needs it, and is optional.
require_root() {
    [ "$(id -u)" = 0 ] || has sudo || die "${1:-this} needs root, and sudo is not installed; run it as root"
}

# The settings that must outlast sudo, as a list for its --preserve-env.
kept_variables() {
    compgen -e | grep -E '^(KEELYARD_.*|SSL_CERT_(FILE|DIR)|NO_COLOR|(https?|no)_proxy|(HTTPS?|NO)_PROXY)$' |
        paste -sd, - || true
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    else
        local kept
        kept=$(kept_variables)
        sudo ${kept:+"--preserve-env=$kept"} -- "$@"
    fi
}

# Under sudo, the user behind it has the Rust toolchain, and must still own target/ afterwards.
builder=$(id -un)
if [ "$(id -u)" = 0 ] && [ -n "${SUDO_USER:-}" ] && [ "$(stat -c %U .)" = "$SUDO_USER" ]; then
    builder=$SUDO_USER
fi
builder_home=$(getent passwd "$builder" | cut -d: -f6) || builder_home=$HOME
PATH=$PATH:$builder_home/.cargo/bin:/usr/sbin:/sbin

as_builder() {
    if [ "$builder" = "$(id -un)" ]; then
        "$@"
    else
        HOME=$builder_home USER=$builder LOGNAME=$builder \
            setpriv --reuid "$builder" --regid "$(id -g "$builder")" --init-groups -- "$@"
    fi
}

require_rust() {
    local wanted found
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    found=$(as_builder rustc --version 2>/dev/null | cut -d' ' -f2) ||
        die "Rust is not installed for $builder; get $wanted or later from https://rustup.rs"
    printf '%s\n' "$wanted" "$found" | sort --version-sort --check=quiet ||
        die "Rust $found is too old; get $wanted or later, for example with: rustup update stable"
}

target_directory() {
    as_builder cargo metadata --format-version 1 --no-deps | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

# Each argument is NEED=PACKAGE, where NEED is a program or a file. Installs the packages of those that are missing.
install_missing() {
    local pair need missing=()
    for pair; do
        need=${pair%%=*}
        if [[ $need == /* ]]; then [ -e "$need" ]; else has "$need"; fi || missing+=("${pair#*=}")
    done
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

install_packages() {
    has apt-get || die "this is not Debian or Ubuntu; install what they call $*, and run this again"
    require_root "installing $*"
    say "Installing $*"
    # A broken list of some other source is no reason to stop; a missing package fails below.
    apt_get update || true
    apt_get install --yes --no-install-recommends "$@"
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" </dev/null >&2
}

# What it takes to build keelyard, and to run a local cluster.
# shellcheck disable=SC2034 # The scripts that source this use it.
HOST_PACKAGES=(
    cc=gcc /usr/include/stdio.h=libc6-dev /etc/ssl/certs/ca-certificates.crt=ca-certificates
    runc=runc slirp4netns=slirp4netns nft=nftables ip=iproute2
    mmdebstrap=mmdebstrap /usr/share/keyrings/debian-archive-keyring.gpg=debian-archive-keyring
)

# The commit of the first release. Its clusters must keep working, and its build is what scripts/build-cost compares with.
RELEASED_COMMIT=cfd8323

# Puts the first release's source into an existing directory.
extract_release() {
    install_missing git=git
    as_builder git cat-file -e "$RELEASED_COMMIT^{commit}" ||
        die "this clone lacks commit $RELEASED_COMMIT; run: git fetch --unshallow"
    as_builder git archive "$RELEASED_COMMIT" | as_builder tar --extract --directory "$1"
}

# Makes rustc's allocator ask for huge pages. Where the kernel gives them only on request, that saves page faults.
RUSTC_MALLOC_CONF=thp:always,metadata_thp:always

# The quickstart's build, without the clouds. It takes further arguments of `cargo build`, which must choose the programs.
# Both packages are always named, so that every call enables the same features and reuses what an earlier one built.
# keelyard's own crates get the settings that Cargo.toml gives the dependencies, which also match a release's checks.
build_without_clouds() {
    as_builder env CARGO_INCREMENTAL=0 "MALLOC_CONF=$RUSTC_MALLOC_CONF" CARGO_PROFILE_DEV_CODEGEN_UNITS=1 \
        CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=false CARGO_PROFILE_DEV_OVERFLOW_CHECKS=false \
        cargo build --locked --package keelyard --package keelyard-bundle \
        --no-default-features --features keelyard/cli "$@"
}
