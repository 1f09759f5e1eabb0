# Nodes on which a job dies if its ranks are each given only the nearest card.
# shellcheck shell=bash disable=SC2154

on n1 ip -4 address flush dev rail0
leaves "a port without an IPv4 address is passed over" "rxe1/rxe1,rxe3 rxe0/rxe0,rxe1" "$mpi" 1 "$rdma" ROCR_VISIBLE_DEVICES=0 "${by_core[@]}"
ends "and doctor names it" 1 'rxe0:1.*IPv4' on n1 nearnic doctor --quick

both rails address separate
uplinks false
run on n1 nearnic topo
said "topo shows each rail's IP subnet" 4 '^rxe([0-3]) .*198\.18\.\1\.0/24'

# survives NAME LAUNCHER ARGUMENT...: each rank sends by RDMA to one whose nearest card is on another rail.
survives() {
    run on n1 launch "$2" 2 "$rdma" PAIR_SHIFT=1 "${@:3}" -- "$(program turns "$2")" 256
    if ((status == 0 && $(grep -cE '^[0-3] rxe' <<<"$output") == 4)); then pass "$1"; else fail "$1"; fi
}
both_sockets=("ROCR_VISIBLE_DEVICES=0,2" --bind-to none)
own_subnet=UCX_IB_ROCE_LOCAL_SUBNET=y
survives "isolated rails: ranks on both sockets connect" "$mpi" "${both_sockets[@]}"
survives "isolated rails: and under srun with UCX_IB_ROCE_LOCAL_SUBNET" srun --gpus-per-task=1 "$own_subnet"
cable n1 0 false
survives "isolated rails: and with a link down on one node" "$mpi" "${both_sockets[@]}" "$own_subnet"
cable n1 0 true

# Each rail keeps its subnet. Newer UCX uses a route only if no other interface has a more specific one.
uplinks true
both rails route 198.18.0.0/22
survives "routed rails: ranks connect where only a broad route leads to the others" "$mpi" "${both_sockets[@]}"
both rails route 198.18.{0..3}.0/24
leaves "routed rails: with a route to each subnet, ranks keep their own cards" "rxe0 rxe1 rxe0 rxe1" "$mpi" 2 "$rdma" PAIR_SHIFT=1 ROCR_VISIBLE_DEVICES=0,1
survives "routed rails: UCX_IB_ROCE_REACHABILITY_MODE isolates them all the same" "$mpi" "${both_sockets[@]}" \
    UCX_IB_ROCE_REACHABILITY_MODE=local_subnet
ends "routed rails: where ranks that keep to their own cards cannot connect" error 'nreachable' \
    on n1 launch "$mpi" 2 "$rdma" PAIR_SHIFT=1 NEARNIC_CARD_ORDER=0,2 --bind-to none \
    UCX_IB_ROCE_REACHABILITY_MODE=local_subnet -- "$(program turns "$mpi")" 256
both rails address joined
