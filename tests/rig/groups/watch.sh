# `nearnic watch` beside real MPI jobs, with no plugin. It names each planted fault, and with its advice pasted in place
# of the job's command line it finds no problem. LONG=1 plants them all.
# shellcheck shell=bash disable=SC2154,SC2016

OMPI_CC=cc "$openmpi5/bin/mpicc" -O2 -Wall -Wextra -Werror -Wno-unused-function -pthread -o "$work/shared/watch-job" \
    "$root/tests/rig/guest/watch-job.c"
both plugins off
both sh -c 'cp /shared/watch-job /rig; cd /run/driver/sys/class/kfd/kfd
    for gpu in 0 1 2 3; do echo 100$gpu >topology/nodes/$((gpu + 2))/gpu_id; done'

look="nearnic watch --seconds 4 --format json"
# watched LINE PROGRAM [WATCH]: the report on that job is then in $output.
watched() {
    both sh -c 'cd /run/driver/sys/class/kfd/kfd && rm -rf proc && mkdir proc'
    # The kernel then tells it no more than any user.
    run on n1 setpriv --bounding-set=-all --inh-caps=-all env "$rdma" watch-run "${1//PROGRAM/$2}" "${3:-$look}"
}
# reported NAME STATUS JQ: `problems` are the findings that fail, each as "check: message".
reported() {
    local problems='def problems: [.findings[] | select(.severity == "problem") | "\(.check): \(.message)"];'
    if ((status == $2)) && jq -es "$problems length == 1 and (.[0] | $3)" <<<"$output" >/dev/null; then
        pass "watch: $1"
    else
        fail "watch: $1" "$(jq -c '.findings, .nodes, .ranks[0]' <<<"$output")"
    fi
    jq -r '.findings[] | "#   \(.severity): \(.message)"' <<<"$output"
}
# plant NAME PATTERN EXPORTS LINE PROGRAM: a problem matches, and its fix is run after the same EXPORTS.
plant() {
    local fix
    watched "$3 $4" "$5"
    reported "$1" 1 "any(problems[]; test(\"$2\"))"
    fix=$(jq -r --arg pattern "$2" 'first(.findings[] | select("\(.check): \(.message)" | test($pattern))).fix' <<<"$output" | head -n 1)
    [[ $fix == *PROGRAM* ]] || fix+="; $4"
    watched "$3 $fix" "$5"
    reported "and \`$fix\` leaves no problem" 0 'problems == [] and (.ranks | length > 0)'
}

plant "ranks on one GPU beside idle ones" '^gpus: ranks 0-1 share GPU 0, and none has work on GPUs 1-3' \
    "" "mpirun -n 4 --bind-to none PROGRAM" "watch-job gpu"
reported "and shows each rank's GPU, cards and memory" 0 '.ok and all(.ranks[]; (.gpus | length > 0) and .memory_bytes > 1000000
    and any(.queue_pairs[]; .connected > 0)) and .ranks[0].gpus != .ranks[1].gpus'
plant "a card far from the GPU" '^cards: rank 0 uses rxe2:1, which carried .* and not rxe0:1 beside its GPU 0' \
    "export UCX_NET_DEVICES=rxe2:1 ROCR_VISIBLE_DEVICES=0;" "mpirun -n 2 --bind-to core PROGRAM" "watch-job gpu"
plant "memory on the other socket" '^memory: rank 0 has [0-9]+% of its .* on NUMA node 1, another socket than its CPU 0' \
    "export UCX_NET_DEVICES=rxe0:1;" "mpirun -n 2 --bind-to core numactl --membind 1 PROGRAM" "watch-job mib=64"

watched "mpirun -n 4 PROGRAM" "sh -c 'exec watch-job \$([ \$((PMIX_RANK % 2)) = 0 ] || echo quiet)'"
reported "a job in which one rank sends for all is not blamed" "$status" 'all(problems[]; startswith("cards") | not)
    and any(.nodes[0].ports[]; .sent_bytes > 500000)'

one_core='^cores: .*ranks 0-1 share CPU 0 and waited [0-9]+% of the time, while CPUs? .* idle'
if [[ ${LONG:-} ]]; then
    plant "ranks on one core" "$one_core" \
        "" "mpirun -n 4 --bind-to none taskset -c 0 PROGRAM" "watch-job threads=1 quiet"
    plant "threads on one core" '^cores: [23] busy threads of rank 0 share CPU 0 and waited' \
        "" "mpirun -n 2 --bind-to core PROGRAM" "watch-job threads=2 quiet"
    plant "cores far from the GPU" '^cores: rank 0 runs on CPU 0, but its GPU 3 is beside CPUs 2-3' \
        "export ROCR_VISIBLE_DEVICES=3;" "mpirun -n 2 --bind-to core PROGRAM" "watch-job gpu quiet"
    plant "one card doing all the work" '^cards: rxe0:1 carried [0-9]+% of the rails. .* for ranks 0-1' \
        "export ROCR_VISIBLE_DEVICES=;" "mpirun -n 4 --bind-to none PROGRAM" watch-job
    reported "and two cards carry the bytes" 0 '[.nodes[0].ports[] | select(.sent_bytes > 500000)] | length == 2'
    look="$look --devices=^rxe1" plant "a storage card" '^cards: rxe1:1 carried .* is no rail' \
        "export UCX_NET_DEVICES=rxe1:1 NEARNIC_DEVICES=^rxe1;" "mpirun -n 2 --bind-to core PROGRAM" watch-job
    plant "TCP" '^cards: rank 0 exchanged .* with other hosts by TCP' \
        "" "mpirun -n 2 --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include mgmt PROGRAM" watch-job
    plant "a variable that leaves the fabric" '^variables: UCX_TLS=.tcp. takes UCX off the fabric' \
        "export UCX_TLS=tcp UCX_NET_DEVICES=rxe0:1,mgmt;" "mpirun -n 2 --bind-to core PROGRAM" "watch-job quiet"

    cable n1 3 false
    watched "mpirun -n 2 --bind-to core PROGRAM" "watch-job quiet"
    reported "a dead rail" 1 'problems[0] | test("^cards: rxe3:1 is down")'
    cable n1 3 true
    { for _ in 1 2 3 4; do wait_for test -e "$work/shared/watching" && break; done && sleep 5 && set_link n1 card3 false; } &
    watched "mpirun -n 2 --bind-to core PROGRAM" "watch-job quiet" "mkdir /shared/watching; nearnic watch --seconds 9 --format json"
    wait $!
    reported "a link that is lost meanwhile" 1 'problems[0] | test("^cards: rxe3:1 counted link_downed=1")'
    cable n1 3 true
fi

# A step beside a Slurm job, with no PMIx of its own.
look='command srun --overlap --jobid "$(squeue -ho %i)" -N 2 '$look
crowded=("srun -n 4 --cpu-bind=map_cpu:0,0 PROGRAM" "watch-job threads=1 quiet")
if [[ ${LONG:-} ]]; then
    plant "tasks on one core under srun" "$one_core" "" "${crowded[@]}"
fi
watched "${crowded[@]}"
reported "as a step, tasks on one core" 1 "problems[0] | test(\"$one_core\")"
reported "in one report for both nodes" 1 '[.ranks[] | "\(.host) \(.rank)"] == ["n1 0", "n1 1", "n2 2", "n2 3"]'
both plugins on
