# Timing whole commands against each other, for the benchmarks of launches.
# shellcheck shell=bash disable=SC2154

# machine FILE NUMA_NODES CORES DEVICE...: two sockets, and in each NUMA node a switch with those devices.
machine() {
    local file=$1 nodes=$2 cores=$3 node words=''
    shift 3
    for ((node = 0; node < nodes; node++)); do
        ((node % ((nodes + 1) / 2))) || words+=" ${words:+]} socket["
        words+=" numa[ cores:$cores host[ switch[ ${*//N/$node} ] ] ]"
    done
    "$release/examples/model" "$words ]" >"$file"
}

# places COUNT PATTERN SIDE COMMAND...: ends the run unless so many ranks print that. A side that did nothing would make
# a fine figure.
places() {
    (($("${@:3}" </dev/null | grep -cE "$2") == $1)) || { echo "$3 does not place all its ranks" >&2 && exit 1; }
}

# take_turns ROUNDS SIDE...: each side is a function. They run in turn, so that a busy moment falls on all, and a
# different one goes first in each round.
take_turns() {
    local rounds=$1 sides=("${@:2}") round turn side start
    for side in "${sides[@]}"; do : >"$side.times"; done
    for ((round = 0; round < rounds; round++)); do
        for ((turn = round; turn < round + ${#sides[@]}; turn++)); do
            side=${sides[turn % ${#sides[@]}]}
            start=${EPOCHREALTIME/./}
            "$side" true </dev/null || exit
            echo $((${EPOCHREALTIME/./} - start)) >>"$side.times"
        done
    done
}

median() { sort -g | awk '{ v[NR] = $1 } END { print v[int((NR + 1) / 2)] }'; }

# ratio TEXT SIDE OTHER [TARGET]: the medians of two sides, and the median of their ratios round by round.
ratio() {
    awk -v text="$1" -v a="$(median <"$2.times")" -v b="$(median <"$3.times")" -v target="${4:-}" \
        -v ratio="$(paste "$2.times" "$3.times" | awk '{ print $1 / $2 }' | median)" 'BEGIN {
        verdict = target == "" ? "" : target "x  " (ratio <= target ? "met" : "MISSED")
        printf "%-62s %8.1f %8.1f ms %6.2fx  %s\n", text, a / 1000, b / 1000, ratio, verdict }'
}
