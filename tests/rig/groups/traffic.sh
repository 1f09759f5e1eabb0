# `nearnic traffic` around jobs whose bytes are known: each rank of `turns` sends its message once.
# shellcheck shell=bash disable=SC2154,SC2016

# count KIB TRAFFIC_OPTION LAUNCH_ARGUMENT...
count() {
    rm -f "$work/shared/traffic.json"
    run on n1 nearnic traffic --format json --output /shared/traffic.json "$2" -- launch "$mpi" "${@:3}" -- "turns-$mpi" "$1"
}
# reports NAME JQ: the last report passes that test. `mib(PORT; MEMBER)` is rounded down, which leaves out the headers.
reports() {
    local mib='def mib($port; member): .ports[] | select(.name == $port) | member / 1048576 | floor;'
    if ((status == 0)) && jq -es "$mib length == 1 and (.[0] | $2)" "$work/shared/traffic.json" >/dev/null; then pass "$1"; else fail "$1" "$(jq -c . "$work/shared/traffic.json")"; fi
}

count 2048 --devices=rxe\* 4 "$rdma" "${by_core[@]}"
reports "traffic: each port sent and received its rank's 2 MiB" '[mib("rxe\(range(4)):1"; .sent_bytes, .received_bytes)] == [range(8) | 2]'
reports "traffic: and an even job gives no finding" '.findings == []'

count 4096 --devices=rxe\* 1 "$rdma" UCX_NET_DEVICES=rxe2:1
reports "traffic: a job on one card shows there alone" '[mib("rxe\(range(4)):1"; .sent_bytes)] == [0, 0, 4, 0]'
reports "traffic: and is said to be uneven" 'any(.findings[]; .check == "balance" and (.message | contains("rxe2:1")))'

count 4096 --devices=^rxe2 1 "$rdma" UCX_NET_DEVICES=rxe2:1
reports "traffic: bytes on a port that is no rail are named" 'any(.findings[]; .check == "stray" and (.message | contains("rxe2:1")))'
