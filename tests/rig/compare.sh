# One job with nearnic and without, judged by the bytes on its busiest link. See `shapes` for the traffic.
# shellcheck shell=bash disable=SC2034,SC2154

# flows FIRST LAST EXPRESSION: each rank r from FIRST to LAST sends to the rank that EXPRESSION gives.
flows() {
    local r list=''
    for ((r = $1; r <= $2; r++)); do list+=,$r-$(($3)); done
    echo "${list#,}"
}

# nearnic_on n1|n2|both|neither|component: the last is on both, without the SPANK plugin.
nearnic_on() {
    local guest
    for guest in n1 n2; do
        case $1 in
        "$guest" | both) on $guest plugins on "$driver" ;;
        component) on $guest plugins component "$driver" ;;
        *) on $guest plugins off ;;
        esac
    done
}

# measure FILE ROUNDS LAUNCHER RANKS [ARGUMENT...] [--through WRAPPER...] -- SHAPE...: what `shapes` prints goes into
# FILE. Open MPI has all its collectives, of which some send only between the nodes' leaders.
measure() {
    local file=$1 rounds=$2 launcher=$3 arguments=() wrapper=()
    shift 2
    while [[ $1 != -- && $1 != --through ]]; do arguments+=("$1") && shift; done
    while [[ $1 != -- ]]; do wrapper+=("$1") && shift; done
    on n1 launch "${arguments[@]:0:2}" "$rdma" OMPI_MCA_coll=basic,libnbc,self,tuned,han "${arguments[@]:2}" -- \
        "${wrapper[@]:1}" "$(program shapes "$launcher")" "$rounds" "${@:2}" >"$file" 2>"$file.errors" && return
    cat "$file" "$file.errors" >&2
    return 1
}

# busiest FILE SHAPE: the most bytes that a link sent in all rounds, and the most that one received.
busiest() {
    awk -v shape="$2" '$1 == shape && NF == 11 { for (field = 4; field <= 11; field++) bytes[$2, field] += $field; nodes[$2] }
        END {
            for (node in nodes) {
                count++
                for (field = 4; field <= 11; field++) if (bytes[node, field] > most[field > 7]) most[field > 7] = bytes[node, field]
            }
            if (count != 2 || !most[0] || !most[1]) exit 1
            print most[0], most[1]
        }' "$1"
}

# gain WITH WITHOUT SHAPE: how many times fewer bytes the busiest link has with nearnic, in the worse direction.
gain() {
    local with without
    with=$(busiest "$1" "$3") && without=$(busiest "$2" "$3") || return
    awk '{ sent = $3 / $1; received = $4 / $2; printf "%.2f\n", sent < received ? sent : received }' <<<"$with $without"
}

is_at_least() { awk -v value="$1" -v least="$2" 'BEGIN { exit !(value != "" && value >= least) }'; }
