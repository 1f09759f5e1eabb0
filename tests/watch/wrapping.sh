# `watch -- COMMAND` and `traffic -- COMMAND` are never in the command's way, and a report is not lost.
# shellcheck shell=bash disable=SC2016,SC2154

for verb in watch traffic; do
    ends "$verb: a missing program gives 127" 127 'cannot run "absent"' nearnic $verb -- absent
    for spoiler in NCCL_TOPO_FILE=absent.xml NEARNIC_POLICY=wrong; do
        ends "$verb: the command runs in spite of $spoiler" 7 '^ran$' \
            env NEARNIC_TOPOLOGY="$mini" $spoiler nearnic $verb -- sh -c 'echo ran; exit 7'
        said "and it says why there is no report" 1 '^nearnic: .*there is no report$'
    done
    ends "$verb: and in spite of a file that cannot be written" 0 'the report goes to standard error' \
        nearnic $verb --output /absent/report -- true
    ends "$verb: and of a limit on the size of files" 0 '^ran$' \
        bash -c '(ulimit -f 0; nearnic "$0" --output report -- echo ran 2>&1) | cat' $verb
done

mkfifo stuck.xml
ends "the command runs although reading the node hangs, and SIGTERM then ends watch" 7 'no final report' \
    nearnic watch --topology stuck.xml -- sh -c 'trap "exit 7" TERM; (while kill -TERM $PPID; do sleep 0.2; done) 2>/dev/null & wait'

mkdir hanging
echo 'int creat(), pause(); __attribute__((constructor)) void hang(void) { creat("asked", 0600); for (;;) pause(); }' |
    cc -w -shared -fPIC -o hanging/libnvidia-ml.so.1 -xc -
ends "a signal reaches the command while the GPU driver hangs" 9 'no final report' \
    env LD_LIBRARY_PATH="$work/hanging" nearnic watch --topology "$mini" -- \
    sh -c 'trap "exit 9" USR1; busy >/dev/null 2>&1 & until [ -e asked ]; do sleep 0.1; done; kill $!; kill -USR1 $PPID; while sleep 0.1; do :; done'

ends "--every replaces the file with whole reports" 0 '^grew$' \
    nearnic watch --every 0.2 --format json --output every.json -- sh -c '
        until [ -e every.json ]; do sleep 0.05; done
        while seconds=$(jq -e ".nodes[0].seconds | floor" every.json) || exit; [ "$seconds" -lt 1 ]; do :; done; echo grew'
start 1 "mpirun -n 1 busy"
nearnic watch --every 0.2 >interrupted.log &
wait_for grep -q '^1 rank' interrupted.log
kill -STOP $!
reports=$(grep -c '^1 rank' interrupted.log)
kill -TERM $! && kill -CONT $!
if wait $! && (($(grep -c '^1 rank' interrupted.log) > reports)); then pass "a signal ends the watching with a report"; else fail "a signal ends the watching with a report"; fi
stop

# Each job has 200 ranks with 100 KB of variables. The observer is the command's only sibling.
cat >sweep <<'SCRIPT'
#!/bin/bash
big=$(printf '%0100000d' 0)
for job in 1 2 3 4; do
    pids=()
    for rank in {0..199}; do
        BIG=$big PMIX_NAMESPACE=job$job PMIX_RANK=$rank sleep 60 &
        pids+=($!)
    done
    until jq -e "[.ranks[] | select(.job == \"job$job\")] | length == 200" sweep.json &>/dev/null; do sleep 0.2; done
    kill "${pids[@]}"
    wait
done
until grep -q 'had ended, and are left out' sweep.json; do sleep 0.2; done
read -r observer _ </proc/$PPID/task/$PPID/children
awk '/^RssAnon/ { print $2 < 20000 ? "small" : $2 }' "/proc/$observer/status"
SCRIPT
ends "a sweep's ended jobs are forgotten, and their variables are not kept" 0 '^small$' \
    nearnic watch --every 0.5 --format json --output sweep.json -- bash sweep
