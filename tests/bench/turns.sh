# Timing whole commands against each other, for the benchmarks of launches.
# shellcheck shell=bash

# take_turns ROUNDS SIDE...: each side is a function. They run in turn, so that a busy moment falls on all.
take_turns() {
    local rounds=$1 round side start
    shift
    for side; do : >"$side.times"; done
    for ((round = 0; round < rounds; round++)); do
        for side; do
            start=$EPOCHREALTIME
            "$side" true </dev/null || exit
            echo "$start $EPOCHREALTIME" >>"$side.times"
        done
    done
}

milliseconds() { awk '{ print ($2 - $1) * 1000 }' "$1.times" | sort -g | awk '{ v[NR] = $1 } END { print v[int((NR + 1) / 2)] }'; }

# ratio TEXT SIDE OTHER [TARGET]: the medians of two sides.
ratio() {
    awk -v text="$1" -v a="$(milliseconds "$2")" -v b="$(milliseconds "$3")" -v target="${4:-}" 'BEGIN {
        verdict = target == "" ? "" : target "x  " (a / b <= target ? "met" : "MISSED")
        printf "%-62s %8.1f %8.1f ms %6.2fx  %s\n", text, a, b, a / b, verdict }'
}
