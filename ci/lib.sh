# Shared by the scripts here and in tests/: paths, and a private place to run launchers in.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
release=$target/release
# The hwloc that ci/hwloc unpacked for a machine without one, and that is installed with the command.
own_hwloc=$target/hwloc/own
# conda-forge's builds, which ci/setup installs.
hosts=${XDG_CACHE_HOME:-$HOME/.cache}/nearnic
openmpi4=$hosts/openmpi4
openmpi5=$hosts/openmpi5
pmix6=$hosts/pmix6
portable=$hosts/portable
old_hwloc=$hosts/old-hwloc
wheel_hwloc=$hosts/wheel-hwloc
oldest_rust=$hosts/oldest-rust
linters=$hosts/linters
# Debian's arm64 packages, unpacked: Debian 12's to build against, and Debian 13's for its prterun.
arm64=$hosts/arm64
on_arm64=(qemu-aarch64 -L "$arm64/bookworm")

# portable_sysroot MACHINE: glibc 2.28.
portable_sysroot() { echo "$portable/$1-conda-linux-gnu/sysroot"; }
can_cross_build() { [[ $(uname -m) == x86_64 && -d $arm64/bookworm && -d $oldest_rust/lib/rustlib/aarch64-unknown-linux-gnu ]]; }
manifest_field() { sed -n "s/^$1 = \"\(.*\)\"/\1/p" "$root/Cargo.toml"; }

# debian PACKAGE...: installs those that are missing.
debian() {
    local package absent=() as_root=()
    if ! command -v apt-get >/dev/null; then
        echo "This is no Debian system, so install the equivalents of: $*"
        return
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || absent+=("$package")
    done
    ((${#absent[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${absent[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${absent[@]}" >/dev/null
}

# unpack_debian FOLDER SUITE ARCHITECTURE PACKAGE... [-- PACKAGE...]: unpacks those, once, and all that the ones before
# the -- need. It has package lists of its own, so this machine's packages stay as they are.
unpack_debian() {
    local folder=$1 suite=$2 architecture=$3 whole=() scratch mirror package
    [[ ! -d $folder ]] || return 0
    shift 3
    while (($#)) && [[ $1 != -- ]]; do whole+=("$1") && shift; done
    # shellcheck disable=SC2016 # apt fills it in
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | head -n 1)
    # apt has no index before its first update.
    [[ $mirror ]] || mirror=$(grep -rhosE 'https?://[^ ]+/debian/?( |$)' /etc/apt/sources.list{,.d} | head -n 1)
    mkdir -p "${folder%/*}"
    scratch=$(mktemp -d -p "${folder%/*}")
    local apt=(apt-get -qq -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State::Lists="$scratch/lists" -o Dir::State::status="$scratch/status" -o Dir::Cache="$scratch"
        -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
        -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)
    mkdir -p "$scratch"/{lists,archives}/partial "$scratch/tree"
    : >"$scratch/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$scratch/sources.list"
    (
        "${apt[@]}" update && "${apt[@]}" install -y --download-only --no-install-recommends "${whole[@]}" >/dev/null || exit
        cd "$scratch/archives" && { (($# < 2)) || "${apt[@]}" download "${@:2}"; } || exit
        for package in *.deb; do dpkg-deb -x "$package" "$scratch/tree" || exit; done
        mv "$scratch/tree" "$folder"
    ) || echo "Debian $suite's ${whole[*]} for $architecture could not be unpacked."
    rm -rf "$scratch"
}

# conda PREFIX PACKAGE...: installs from conda-forge, once. Where that fails, the tests that need it say so.
conda() {
    local prefix=$1
    shift
    [[ $(cat "$prefix/.complete" 2>/dev/null) != "$*" ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "Without micromamba, conda-forge's $* is not installed."
    elif rm -rf "$prefix" && micromamba create -y -q -p "$prefix" -c conda-forge "$@" >/dev/null; then
        echo "$*" >"$prefix/.complete"
    else
        echo "conda-forge's $* could not be installed."
    fi
}

as_root_inside=()
((EUID == 0)) || as_root_inside=(--map-root-user)

can_isolate() {
    unshare "${as_root_inside[@]}" --net --mount --pid --fork --mount-proc true 2>/dev/null
}

# isolate SECONDS "$@": runs the calling script again in namespaces of its own, with a fresh $work folder. Launchers
# listen on every interface and can ignore SIGTERM; here they reach nothing, and all die when the script ends.
isolate() {
    local seconds=$1 status=0
    shift
    if [[ ${ISOLATED_SCRIPT:-} == "$0" ]]; then
        mount -t tmpfs tmpfs /run
        mount -t tmpfs tmpfs /dev/shm
        ip link set lo up
        return
    fi
    work=$(mktemp -d /tmp/nearnic.XXXXXX)
    chmod 755 "$work"
    ISOLATED_SCRIPT=$0 work=$work PATH=$PATH:/usr/sbin:/sbin timeout --foreground -s KILL "$seconds" \
        unshare "${as_root_inside[@]}" --net --mount --uts --ipc --pid --fork --kill-child --mount-proc "$0" "$@" || status=$?
    rm -rf "$work"
    exit "$status"
}

# stage_component LIBRARY FOLDER: the component under the three names that PMIx loads.
stage_component() {
    install -D -m 755 "$1" "$2/pmix_mca_pnet_nearnic.so"
    ln -sf pmix_mca_pnet_nearnic.so "$2/pmix_mca_pmdl_nearnic.so"
    ln -sf pmix_mca_pnet_nearnic.so "$2/pmix_mca_preg_nearnic.so"
}

# Gives launchers the built component and command, and nothing of the caller's own configuration.
use_build() {
    local name
    for name in $(compgen -e | grep -E '^(NEARNIC|UCX|NCCL|PMIX|PRTE|OMPI|SLURM|HWLOC|CUDA|ROCR|HIP)_'); do
        unset "$name"
    done
    stage_component "$release/libnearnic.so" "$work/components"
    install -D -t "$work/bin" "$release/nearnic" "$release/nearnic-agent"
    mkdir -m 1777 "$work/tmp"
    export HOME=$work TMPDIR=$work/tmp PATH=$work/bin:$PATH PMIX_MCA_mca_base_component_path=$work/components
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export PRTE_ALLOW_RUN_AS_ROOT=1 PRTE_ALLOW_RUN_AS_ROOT_CONFIRM=1
    cd "$work" || exit
}

# compile OUTPUT SOURCE... [FLAG...]
compile() {
    local output=$1 flags
    shift
    read -ra flags < <(pkg-config --cflags pmix hwloc | sed 's|-I/usr/include\b/*\( \|$\)||; s/-I/-isystem /g')
    cc -O2 -g -Wall -Wextra -Werror -I"$root/include" "${flags[@]}" -o "$output" "$@"
}
