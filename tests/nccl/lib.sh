# NVIDIA's NCCL on two pretend nodes, under prterun. It reads its list, builds its topology, searches for rings and
# connects every queue pair. No kernel runs and no data moves, so its GB/s are its own estimates.
# shellcheck shell=bash disable=SC2034

# shellcheck source=tests/launch/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../launch/lib.sh"
# shellcheck source=tests/nccl/versions.sh
. "$root/tests/nccl/versions.sh"

nccl=$recent_nccl
limit=180
card_error='NET/IB|ibv_modify_qp'

# nccl_suite SECONDS "$@"
nccl_suite() {
    local sources=$root/tests/nccl
    # Inside the namespaces, cargo could not reach its registry.
    [[ ${ISOLATED_SCRIPT:-} == "$0" ]] || (cd "$root" && cargo build -q --locked --example nccl_node -p nearnic-core) || exit
    suite "$@"
    if [[ $(uname -m) != x86_64 ]]; then
        skip "NCCL's stand-ins are for x86-64"
        finish
    elif [[ ! -x $openmpi5/bin/prterun || ! -d $hosts/nccl/$nccl ]]; then
        missing "conda-forge's prterun, and NCCL $nccl"
        finish
    fi
    mkdir lib
    echo 'IBVERBS_1.1 { global: ibv_*; local: *; };' >verbs.map
    compile bin/rank -rdynamic "$sources/rank.c" "$sources/cuda.c" -ldl
    compile lib/libnvidia-ml.so.1 -shared -fPIC "$sources/nvml.c"
    compile lib/libibverbs.so.1 -shared -fPIC -Wl,--version-script=verbs.map "$sources/verbs.c"
    ln -s libibverbs.so.1 lib/libibverbs.so
    install "$sources/start-rank" "$target/debug/examples/nccl_node" bin
    add_hosts n1 n2
    # Stands in for ssh.
    cat >bin/agent <<SCRIPT
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
host=\$1
shift
exec env -i NEARNIC_READING_LIMIT=60 HOME=$work TMPDIR=$work/tmp PATH=$PATH:$openmpi5/bin PMIX_MCA_mca_base_component_path=$work/components \\
    HWLOC_XMLFILE=$work/job/\$host/node.xml NEARNIC_SYSFS_ROOT=$work/job/\$host/sys on "\$host" sh -c "\$*"
SCRIPT
    chmod +x bin/agent
}

# lay_out HOST FAMILY [DEAD_CARD...]: with a rank on each GPU.
lay_out() {
    local host=$1 family=$2 node capability=90 nvlinks=18
    node=$(nccl_node "${@:2}") || exit
    [[ ! -L $host ]] || rm -r "$(readlink "$host")"
    ln -sfn "${node%/}" "$host"
    case $family in
    *a100*) capability=80 nvlinks=12 ;;
    rtx-pro* | spark*) capability=120 nvlinks=0 ;;
    esac
    tr , '\n' <"$host/gpus" | awk '{ print NR - 1 }' >"$host/ranks"
    echo "export LD_LIBRARY_PATH=$work/lib STAND_IN_NODE=${host#n} STAND_IN_GPUS=$(<"$host/gpus")" \
        "STAND_IN_CAPABILITY=$capability STAND_IN_NVLINKS=$nvlinks" >"$host/stand-ins"
}

# nodes FAMILY [DEAD_CARD...]: two of that machine. The cards are dead on n1 alone.
nodes() {
    lay_out n1 "$@"
    lay_out n2 "$1"
}

# on_gpus N1_LIST N2_LIST: only these GPUs have a rank.
on_gpus() {
    tr , '\n' <<<"$1" >n1/ranks
    tr , '\n' <<<"$2" >n2/ranks
}

# connect alone|component|exec [NAME=VALUE...]: runs the job, and sums up what NCCL made of it. $status is 0 only if
# every rank connected, and $output is the summary.
connect() {
    local how=$1 variable ranks=("$(wc -l <n1/ranks)" "$(wc -l <n2/ranks)") options=() agent=()
    rm -rf job
    mkdir job
    cp -P n1 n2 job
    [[ $how == component ]] || options=(--pmixmca pnet ^nearnic)
    # The component forwards them by itself.
    [[ $how == component ]] || for variable in "${@:2}"; do options+=(-x "$variable"); done
    # shellcheck disable=SC2016
    [[ $how != exec ]] || agent=(sh -c 'exec nearnic exec --topology "$HWLOC_XMLFILE" -- "$@"' -)
    # PRRTE 3.0 hangs if a rank exits before the worker thread that forked it has noted its pid.
    run env HWLOC_XMLFILE="$work/n2/node.xml" "${@:2}" "$openmpi5/bin/prterun" --personality ompi "${options[@]}" \
        --prtemca plm_ssh_agent "$work/bin/agent" --prtemca odls_base_max_threads 0 --prtemca prte_if_include 10.77.0.0/24 \
        --host "n1:${ranks[0]},n2:${ranks[1]}" -n $((ranks[0] + ranks[1])) --bind-to none --wdir "$work/job" \
        "${agent[@]}" start-rank "$hosts/nccl/$nccl"
    # The ranks do not free NCCL's shared memory.
    rm -f /dev/shm/nccl-*
    read -r connected rings estimate sends indirect pairs crossed strays list < <(cat job/log.* | awk -f "$root/tests/nccl/summary.awk")
    ((connected == ranks[0] + ranks[1])) || status=${status/#0/1}
    output="$rings rings, $estimate GB/s, $indirect of $sends sends without GPUDirect, $crossed of $pairs queue pairs crossed"
    ((strays == 0)) || output+=", $strays off the rails"
    ((status == 0)) || output="no connection: $(first_warning)"
}

# Prints the job's earliest warning, which is the cause. Later ones come from the peers of the rank that failed. NCCL
# before 2.26 gives no times, so warnings about sockets are also passed over.
first_warning() {
    grep -hE 'NCCL WARN|double free' job/log.* | LC_ALL=C sort -s -t ']' -k 1,1 |
        grep -oE 'NCCL WARN .*|double free.*' | grep -v 'socket' | head -n 1
}

# holds NAME CONDITION: the last job connected, and the arithmetic condition on its figures holds.
holds() {
    if ((status == 0 && pairs > 0 && ($2))); then pass "$1: $output"; else fail "$1" "expected: $2"; fi
}

# The condition that a job is no worse than the last one. A job that did not connect sets no floor.
floor() {
    if ((status == 0)); then echo "rings >= $rings && estimate >= $estimate && indirect * $sends <= $indirect * sends"; else echo 1; fi
}

# no_worse NAME HOW...: with nearnic the job connects, with as many rings, as high an estimate and as much GPUDirect as
# alone. Where NCCL alone takes a storage or front-end card for a rail, it may instead match NCCL given the true rails.
no_worse() {
    local how alone on_rails=0
    connect alone
    echo "# $1, alone: $output"
    # Any other failure would be the stand-ins', and leave nothing to compare with.
    [[ $status == 0 || $output =~ $card_error ]] || fail "$1, alone" "expected a connection, or an error about a card"
    alone=$(floor)
    if ((status == 0 && strays > 0)); then
        connect alone NCCL_IB_HCA="=$(paste -sd , n2/rails)"
        echo "# $1, given the rails: $output"
        ((status != 0)) || on_rails=$(floor)
    fi
    for how in "${@:2}"; do
        connect "$how"
        [[ $list != unset ]] || status=1
        ((alone)) || echo "# $1, $how: below NCCL alone"
        holds "$1, $how" "($alone || $on_rails) && strays == 0"
    done
}

# only_with_nearnic NAME
only_with_nearnic() {
    connect alone
    if [[ $status != 0 && $output =~ $card_error ]]; then pass "$1, alone: $output"; else fail "$1, alone" "expected NCCL to fail"; fi
    connect component
    holds "$1, component" "strays == 0"
}

# Gives each RoCE rail of the nodes an interface on a subnet of its own, with no route to the others.
isolate_rails() {
    local host address number=0
    while read -r address; do
        number=$((number + 1))
        for host in n1 n2; do
            ip -n "$host" link add "rail$number" up type veth peer name "switch$number"
            ip -n "$host" link set "switch$number" up
            ip -n "$host" address add "$address/24" dev "rail$number"
        done
    done <n2/addresses
}

# join_cards CARD...: gives these RoCE cards of the nodes an interface each, all on one subnet. The other cards have none.
join_cards() {
    local host card high low
    for host in n1 n2; do
        ip -n "$host" link delete group 7 2>/dev/null
        for card; do
            # The address is the end of its last GID.
            IFS=: read -r _ _ _ _ _ _ high low < <(grep -h ':ffff:' n2/sys/class/infiniband/"$card"/ports/1/gids/*)
            ip -n "$host" link add "if-$card" group 7 up type veth peer name "switch-$card"
            ip -n "$host" link set "switch-$card" up
            ip -n "$host" address add "$((16#$high >> 8)).$((16#$high & 255)).$((16#$low >> 8)).$((16#$low & 255))/8" dev "if-$card"
        done
    done
}
