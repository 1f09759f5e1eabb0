# `nearnic links` on healthy rails and with each fault planted. The links are slow so that they set the pace, and no check
# needs a rate to be exact; tests/links/bench has those.
# shellcheck shell=bash disable=SC2154,SC2016

# plug RAIL HUB: moves n2's cable of that rail to a rail's hub.
plug() {
    monitor n1 netdev_del "\"id\": \"far$1\"" &&
        monitor n1 netdev_add "\"type\": \"hubport\", \"id\": \"far$1\", \"hubid\": $2, \"netdev\": \"cable$1\""
}
# found NAME JQ: the last report passes that test. `faults` lists each direction of a port that is not ok.
found() {
    local faults='def faults: [.nodes[] | .name as $node | .ports[] | . as $port | ("send", "receive")
        | select($port[.].state != "ok") | "\($node) \($port.name) \(.) \($port[.].state)"];'
    run jq -e "$faults $2" "$work/shared/links.json"
    if ((status == 0)) && spoke; then pass "$1"; else fail "$1" "$(jq -c . "$work/shared/links.json")"; fi
    rm -f "$work/shared/links.json"
}
to_file=(--format json --output /shared/links.json)
as_nobody=(on n1 srun --quiet --mpi=pmi2 -N 2 prlimit --memlock=$((8 << 20)) setpriv --reuid=65534 --regid=65534 --clear-groups)
through_pmix=(on n1 launch "$mpi" 1 --)

both rails limit 1mbit
for _ in $(seq $((${LONG:-0} ? 10 : 1))); do
    ends "links: healthy nodes pass under Slurm's PMIx" 0 '^8 of 8 links ok on 2 nodes' \
        on n1 srun --mpi=pmix -N 2 --ntasks-per-node=1 nearnic links
    ends "links: and without root, through PMI" 0 '^8 of 8 links ok on 2 nodes' "${as_nobody[@]}" nearnic links
done
said "links: and it says what a spine hides" 1 'swapped between them cannot be seen'
ends "links: too little locked memory is named" 1 'n\[1-2\] cannot be tested: too little locked memory: .* 64 KiB' \
    "${as_nobody[@]}" prlimit --memlock=65536 nearnic links

on n1 tc qdisc replace dev rail2 root tbf rate 500kbit burst 16k limit 4m
cable n2 3 false
ends "links: a half-rate link is named with its node and direction" 1 'n1 rxe2:1 sends [0-9.]+ Mb/s; similar ports' \
    "${through_pmix[@]}" nearnic links "${to_file[@]}"
said "links: and so is a pulled cable" 1 'n2 rxe3:1: link is down'
found "links: and nothing else is blamed" 'faults == ["n1 rxe2:1 send slow", "n2 rxe3:1 send down", "n2 rxe3:1 receive down"]'
gives "links: --quick leaves the dead rail out for both nodes" "export NEARNIC_DEVICES='rxe0:1,rxe1:1,rxe2:1'" \
    on n1 launch srun 1 -- nearnic links --quick --format env
cable n2 3 true
both rails limit 1mbit

set_link n1 uplink1 false
ends "links: a pulled uplink is named" 0 'rxe1:1 is active but cut off from the other rails' \
    "${through_pmix[@]}" nearnic links --format env --seconds 0.25
line=$output
said "links: and the line leaves its rail out" 1 "^export NEARNIC_DEVICES='rxe0:1,rxe2:1,rxe3:1'\$"
both rails limit none
job="launch $mpi 2 $rdma ROCR_VISIBLE_DEVICES=0,1 --bind-to none -- turns-$mpi 64"
# UCX may go on retrying the dead rail until the program's own alarm.
ends "links: without the line, the job aborts or hangs" error 'UCX +ERROR|signal 14' on n1 sh -c "$job"
ends "links: with the line, the job runs" 0 '^3 rxe[023](,rxe[023])*$' on n1 sh -c 'eval "$1"; $2' - "$line" "$job"

both rails limit 1mbit
both rails address separate
uplinks false
plug 0 1 && plug 1 0
ends "links: a swap on isolated rails is named" 1 'either n1 or n2: the cables of rxe0:1 and rxe1:1 are swapped' \
    on n1 launch srun 1 -- nearnic links --seconds 0.25
plug 0 0 && plug 1 1
uplinks true
both rails address joined
both rails limit none
