# What the rig's suite, demo and benchmark share: starting it with this checkout's build, launching jobs, and faults.
# shellcheck shell=bash disable=SC2034

# shellcheck source=tests/launch/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../launch/lib.sh"
# shellcheck source=tests/rig/guests.sh
. "$root/tests/rig/guests.sh"
# shellcheck source=tests/rig/compare.sh
. "$root/tests/rig/compare.sh"

# A guest ends a command before the host gives up on it, so that the next one still runs.
export guest_limit=180
limit=$((guest_limit + 60))

# Left alone, UCX rates TCP above soft-RoCE, which it would never do with a real card.
rdma=UCX_TLS=rc_v,ud_v,self,sm

# The stand-in GPUs' driver files, for a task that must find out which of them it can open.
driver=sysfs_root=/run/driver/sys
by_core=(--map-by core --bind-to core)

psm3=$hosts/psm3
no_gpus=ROCR_VISIBLE_DEVICES=
# A wrapper that gives Debian's Open MPI a UCX between its own and conda-forge's.
ucx_1_18=(env "LD_LIBRARY_PATH=$hosts/ucx-1.18/lib")

has_rig() { [[ -f $image/.complete ]] && command -v qemu-system-x86_64 >/dev/null; }
has_openmpi5() { [[ -x $openmpi5/bin/mpirun ]]; }

# program NAME LAUNCHER: srun starts Open MPI 5's build, for the sake of its UCX 1.22. Debian's has UCX 1.13.
program() { echo "$1-${2/srun/conda}"; }

# Fills the folder that each guest copies to /rig: its scripts, the build, and the programs for each Open MPI.
stage() {
    local sources=$root/tests/rig/guest rig=$work/shared/rig flags=(-O2 -Wall -Wextra -Werror) program build
    mkdir -p "$rig" "$work/shared/ended"
    install "$root/tests/rig/on" "$work/bin"
    install_show
    cp "$sources"/* "$release"/{nearnic,nearnic-agent,libnearnic*.so} "$work/bin/show" "$mini" "$rig"
    cc "${flags[@]}" -fopenmp -o "$rig/inside" "$sources/inside.c" &&
        cc "${flags[@]}" -o "$rig/stall" "$root/tests/launch/stall.c" &&
        cc "${flags[@]}" -o "$rig/no-cma" "$root/tests/launch/no-cma.c" &&
        cc "${flags[@]}" -o "$rig/by-address" "$sources/by-address.c" -lucp -lucs || return
    for program in turns shapes; do
        # Without --as-needed, `turns` would have UCX loaded before MPI_Init, as few programs do.
        build=("${flags[@]}" "$sources/$program.c" -pthread -Xlinker --as-needed -lucp)
        mpicc.openmpi "${build[@]}" -o "$rig/$program-debian" || return
        ! has_openmpi5 || OMPI_CC=cc "$openmpi5/bin/mpicc" -isystem "$openmpi5/include" "${build[@]}" -o "$rig/$program-conda" || return
    done
}

# both COMMAND...: in both guests at once. The rig is of no use if that fails.
both() {
    on n2 "$@" &
    on n1 "$@" && wait $! && return
    echo "The rig could not do: $*" >&2
    exit 1
}

start_rig() {
    stage || exit
    boot && return
    echo "The rig did not boot:" >&2
    tail -n 30 "$work"/n?.{log,console} >&2
    exit 1
}

# cable GUEST RAIL true|false: plugs or pulls it, and waits until the port has noticed.
cable() {
    local state=DOWN
    [[ $3 == false ]] || state=ACTIVE
    set_link "$1" "card$2" "$3"
    on "$1" sh -c "until grep -q $state /sys/class/infiniband/rxe$2/ports/1/state; do sleep 0.2; done"
}

# uplinks true|false: whether rails reach each other.
uplinks() {
    local rail
    for rail in 0 1 2 3; do set_link n1 "uplink$rail" "$1"; done
}
