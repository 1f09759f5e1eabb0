# The checks that the shell suites share, and the rigs they run on.
# shellcheck shell=bash disable=SC2034

# shellcheck source=ci/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../ci/lib.sh"

mini=$root/samples/mini-2cpu.xml
dgx=$root/samples/dgx-8gpu-12nic.xml
machines=$root/tests/machines
passed=0 failed=0 skipped=0
output='' errors='' status=0

pass() {
    echo "ok - $1"
    passed=$((passed + 1))
}

fail() {
    printf 'FAILED - %s\n  %s\n  status: %s\n  output: %s\n  errors: %s\n' "$1" "${2:-}" "$status" "${output:0:2000}" "${errors:0:1000}"
    failed=$((failed + 1))
}

skip() {
    echo "SKIPPED - $1"
    skipped=$((skipped + 1))
}

# A missing host is a skip for a user, and a failure in CI.
missing() {
    if [[ ${CI:-} == true ]]; then fail "$1"; else skip "$1"; fi
}

finish() {
    echo "$(basename "$0"): $passed passed, $failed failed, $skipped skipped"
    exit $((failed > 0))
}

# suite SECONDS "$@": the start of every suite.
suite() {
    if [[ ${ISOLATED_SCRIPT:-} != "$0" ]] && ! can_isolate; then
        missing "this user cannot make namespaces"
        finish
    fi
    isolate "$@"
    use_build
}

# Runs a command under a kill timeout, and keeps its $output, $errors and $status.
run() {
    status=0
    timeout -s KILL "${limit:-60}" "$@" </dev/null >"$work/output" 2>"$work/errors" || status=$?
    # PMIx puts a NUL after each line that it relays from a daemon.
    output=$(<"$work/output") errors=$(tr -d '\0' <"$work/errors")
    ((status != 137)) || fail "ends in time: ${*:1:30}"
}

# gives NAME EXPECTED COMMAND...: it succeeds, and its sorted lines, joined by " | ", are EXPECTED.
gives() {
    local name=$1 expected=$2 lines
    shift 2
    run "$@"
    lines=$(sort <<<"$output" | sed -z 's/\n$//; s/\n/ | /g')
    if ((status == 0)) && [[ $lines == "$expected" ]]; then pass "$name"; else fail "$name" "expected: $expected"; fi
}

# said NAME COUNT PATTERN: so many lines of the last command's output and errors match.
said() {
    if (($(grep -cE -- "$3" <<<"$output"$'\n'"$errors") == $2)); then pass "$1"; else fail "$1" "expected $2 of: $3"; fi
}

# ends NAME STATUS PATTERN COMMAND...: it ends with STATUS ("error" for any but 0 or the timeout), and says PATTERN.
ends() {
    local name=$1 expected=$2 pattern=$3
    shift 3
    run "$@"
    if [[ $expected == error ]] && ((status != 0 && status != 137)); then expected=$status; fi
    if [[ $status == "$expected" ]] && grep -qE -- "$pattern" <<<"$output"$'\n'"$errors"; then
        pass "$name"
    else
        fail "$name" "expected status $expected and: $pattern"
    fi
}

# Installs `show NAME...`, which prints a rank's number and those variables, "-" for the unset.
install_show() {
    cat >"$work/bin/show" <<'SCRIPT'
#!/bin/sh
line=${LOCAL_RANK:-${PMIX_RANK:-$SLURM_PROCID}}
for name; do line="$line $(printenv "$name" || echo -)"; done
echo "$line"
SCRIPT
    chmod 755 "$work/bin/show"
}

# add_hosts NAME...: this namespace becomes "head", on a bridge with one network namespace for each NAME.
add_hosts() {
    local name address=1
    hostname head
    ip link add bridge0 type bridge
    ip address add 10.77.0.1/24 dev bridge0
    ip link set bridge0 up
    printf '127.0.0.1 localhost\n10.77.0.1 head\n' >"$work/hosts"
    for name; do
        address=$((address + 1))
        ip netns add "$name"
        ip link add "to-$name" type veth peer name eth0 netns "$name"
        ip link set "to-$name" master bridge0 up
        ip -n "$name" address add "10.77.0.$address/24" dev eth0
        ip -n "$name" link set eth0 up
        ip -n "$name" link set lo up
        echo "10.77.0.$address $name" >>"$work/hosts"
    done
    mount --bind "$work/hosts" /etc/hosts
    # `on HOST COMMAND...`
    cat >"$work/bin/on" <<'SCRIPT'
#!/bin/sh
exec nsenter --net="/run/netns/$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$@"
SCRIPT
    chmod 755 "$work/bin/on"
}

# fake_card SYSFS NAME ADDRESS STATE: one InfiniBand card in a sysfs tree.
fake_card() {
    local card=$1/class/infiniband/$2
    mkdir -p "$card/ports/1" "$1/bus/pci/devices/$3"
    ln -sfn "../../../bus/pci/devices/$3" "$card/device"
    echo "$4" >"$card/ports/1/state"
    echo InfiniBand >"$card/ports/1/link_layer"
}

# wait_for COMMAND...: retries for 30 seconds.
wait_for() {
    local try
    for try in {1..300}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    return 1
}
