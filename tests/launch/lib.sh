# The checks that the shell suites share, and the rigs they run on. No check passes merely because its command printed
# nothing; tests/checks/run holds them to that.
# shellcheck shell=bash disable=SC2034

# shellcheck source=ci/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../ci/lib.sh"

mini=$root/samples/mini-2cpu.xml
dgx=$root/samples/dgx-8gpu-12nic.xml
machines=$root/tests/machines
bare_hydra=$hosts/mpich/bin/mpiexec.hydra
hydra=$bare_hydra
torch=$hosts/torch
passed=0 failed=0 skipped=0
output='' errors='' status=0 expected_status=0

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
    ((passed + failed + skipped)) || fail "the suite checks something"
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
    # On a busy machine a read can miss the default deadline. A test of that deadline unsets this.
    export NEARNIC_READING_LIMIT=60
    [[ ! -x $bare_hydra ]] || keep_hydras_input_open
}

# Hydra dies of SIGPIPE if a short job ends before Hydra has passed on the end of its input. So $hydra becomes a script
# whose input never ends.
keep_hydras_input_open() {
    hydra=$work/hydra/mpiexec.hydra
    mkdir "$work/hydra"
    mkfifo -m 666 "$work/hydra/input"
    printf '#!/bin/sh\nexec "%s" "$@" <>"%s"\n' "$bare_hydra" "$work/hydra/input" >"$hydra"
    chmod 755 "$hydra"
}

# Runs a command under a kill timeout, and keeps its $output, $errors and $status.
run() {
    status=0 expected_status=0
    timeout -s KILL "${limit:-60}" "$@" </dev/null >"$work/output" 2>"$work/errors" || status=$?
    # PMIx puts a NUL after each line that it relays from a daemon.
    output=$(<"$work/output") errors=$(tr -d '\0' <"$work/errors")
    ((status != 137)) || fail "ends in time: ${*:1:30}"
}

# What a claim that something is absent needs: the last command ended as expected, and printed something.
spoke() { [[ $status == "$expected_status" && $output$errors == *[^[:space:]]* ]]; }

# is_pattern PATTERN: it is a valid one, and an empty line does not match it.
is_pattern() {
    grep -qE -- "$1" <<<''
    (($? == 1))
}

matching_lines() { grep -cE -- "$1" <<<"$output"$'\n'"$errors"; }

# gives NAME EXPECTED COMMAND...: it succeeds, and its sorted lines, joined by " | ", are EXPECTED.
gives() {
    local name=$1 expected=$2 lines
    shift 2
    run "$@"
    lines=$(sort <<<"$output" | sed -z 's/\n$//; s/\n/ | /g')
    if [[ -z $expected ]]; then
        fail "$name" "nothing is expected: use quiet or clears"
    elif ((status == 0)) && [[ $lines == "$expected" ]]; then
        pass "$name"
    else
        fail "$name" "expected: $expected"
    fi
}

# said NAME COUNT PATTERN: so many lines of the last command's output and errors match. For a COUNT of 0 it must have
# printed other lines, and succeeded or ended as `ends` expected.
said() {
    if ! is_pattern "$3"; then
        fail "$1" "this pattern is invalid, or matches silence: $3"
    elif (($2 == 0)) && ! spoke; then
        fail "$1" "the command failed or printed nothing, which shows nothing about: $3"
    elif (($(matching_lines "$3") == $2)); then
        pass "$1"
    else
        fail "$1" "expected $2 of: $3"
    fi
}

# ends NAME STATUS PATTERN COMMAND...: it ends with STATUS ("error" for any but 0 or the timeout), and says PATTERN.
ends() {
    local name=$1 expected=$2 pattern=$3
    shift 3
    run "$@"
    if [[ $expected == error ]] && ((status != 0 && status != 137)); then expected=$status; fi
    expected_status=$expected
    if ! is_pattern "$pattern"; then
        fail "$name" "this pattern is invalid, or matches silence: $pattern"
    elif [[ $status == "$expected" ]] && (($(matching_lines "$pattern"))); then
        pass "$name"
    else
        fail "$name" "expected status $expected and: $pattern"
    fi
}

# quiet NAME COMMAND...: it succeeds without a word on either stream. Only for a command whose status is its verdict,
# such as `test` or `doctor --quick`, and never for one that lists things.
quiet() {
    run "${@:2}"
    if [[ $status == 0 && -z $output$errors ]]; then pass "$1"; else fail "$1" "expected success, and no word"; fi
}

# clears NAME LISTING COMMAND...: the shell line LISTING lists something, COMMAND succeeds, and then it lists nothing.
clears() {
    run bash -c "$2"
    if [[ $status != 0 || -z $output ]]; then
        fail "$1" "there was nothing to clear: $2"
        return
    fi
    run "${@:3}"
    if ((status == 0)); then quiet "$1" bash -c "$2"; else fail "$1" "expected success"; fi
}

# Installs `show NAME...`, which prints a rank's number and those variables, "-" for the unset. Of a UCX list
# that names ports it prints only those, since the interfaces after them are the test machine's. If some of them are the
# rank's own, it also leaves out those that the rank only stripes over.
install_show() {
    cat >"$work/bin/show" <<'SCRIPT'
#!/bin/sh
line=${LOCAL_RANK:-${PMIX_RANK:-$SLURM_PROCID}}
for name; do
    value=$(printenv "$name" || echo -)
    case $name=$value in UCX_NET_DEVICES=*:*)
        ports=$(echo "$value" | tr , '\n' | grep : | grep -v ^cuda)
        own=$(echo "$ports" | grep -Fx "$(echo "${NEARNIC_PORTS:-}" | tr , '\n')")
        value=$(echo "${own:-$ports}" | paste -sd ,)
        ;;
    esac
    line="$line $value"
done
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

# has_lines FILE COUNT PATTERN
has_lines() { [[ $(grep -cE -- "$3" "$1") == "$2" ]]; }

# stall PATH: until `unstall`, whoever touches PATH hangs and cannot be killed. $work/stall.log has "asked" for each.
stall() {
    [[ -x $work/bin/stall-server ]] || compile "$work/bin/stall-server" "$root/tests/launch/stall.c"
    : >"$work/stall.log"
    "$work/bin/stall-server" "$1" >>"$work/stall.log" &
    stalling=$!
    wait_for has_lines "$work/stall.log" 1 mounted
}

unstall() {
    kill "$stalling"
    wait "$stalling"
}

can_stall() { ((EUID == 0)) && [[ -w /dev/fuse ]]; }

# Gives this namespace a /dev of its own, with a /dev/log whose messages go to $work/syslog.
start_logger() {
    local entry
    mkdir "$work/own-dev"
    mount -t tmpfs -o mode=755 tmpfs "$work/own-dev"
    for entry in null zero full random urandom tty fuse; do
        [[ -e /dev/$entry ]] && touch "$work/own-dev/$entry" && mount --bind "/dev/$entry" "$work/own-dev/$entry"
    done
    mkdir "$work/own-dev"/{pts,shm}
    mount -t devpts -o newinstance,ptmxmode=666 devpts "$work/own-dev/pts"
    mount -t tmpfs tmpfs "$work/own-dev/shm"
    ln -s pts/ptmx /proc/self/fd "$work/own-dev"
    ln -s fd/0 "$work/own-dev/stdin"
    ln -s fd/1 "$work/own-dev/stdout"
    ln -s fd/2 "$work/own-dev/stderr"
    mount --rbind "$work/own-dev" /dev
    compile "$work/bin/log-server" "$root/tests/launch/logger.c"
    "$work/bin/log-server" /dev/log >>"$work/syslog" &
    wait_for test -S /dev/log
}

# logged NAME COUNT FILTER: nearnic has logged so many lines since the last call, and jq's FILTER holds for each. A
# COUNT of 0 asks of the last command what `said` does.
logged() {
    local doubt=''
    (($2)) || spoke || doubt="the last command failed or printed nothing"
    logger --socket /dev/log --tag suite end && wait_for has_lines "$work/syslog" 1 'suite: end$' || doubt="the log takes no messages"
    output=$(sed -n 's/^<14>nearnic\[[0-9]*\]: //p' "$work/syslog")
    : >"$work/syslog"
    if [[ -z $doubt ]] && jq -es "length == $2 and all($3)" <<<"$output" >/dev/null; then pass "$1"; else fail "$1" "${doubt:-expected $2 of: $3}"; fi
}

# Installs `placed NAME...`, which prints a rank's number, real CPUs, memory policy and threads, and those variables.
install_placed() { compile "$work/bin/placed" -fopenmp "$root/tests/launch/placed.c"; }
