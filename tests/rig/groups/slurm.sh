# Devices constrained by cgroup v2. Each task can open one GPU, and calls it 0.
# shellcheck shell=bash disable=SC2154,SC2016

reversed=(srun --quiet -w n1 -n 4 --gpus-per-task=1 "--gpu-bind=map_gpu:3,2,1,0")
gives "constrained: each task can open only its GPU" "0 131 | 1 130 | 2 129 | 3 128" on n1 "${reversed[@]}" bash -c \
    'for file in /dev/dri/*; do [[ $( (: <$file) 2>&1) == *"not permitted" ]] || echo "$SLURM_PROCID ${file##*D}"; done'

both plugins on
run on n1 "${reversed[@]}" show ROCR_VISIBLE_DEVICES NEARNIC_PORTS
said "constrained: GPUs that cannot be told apart widen the choice" 4 '^[0-3] 0 rxe[0-3]:1,rxe'
ends "constrained: and that is said" 0 'Slurm may have renumbered the GPUs' echo "$errors"

both plugins on "$driver"
leaves "constrained: a task sends by the card of the GPU that it can open" "rxe3 rxe2 rxe1 rxe0 rxe3 rxe2 rxe1 rxe0" \
    srun 4 "$rdma" "${reversed[@]:6}" --cpu-bind=none
gives "constrained: what it can open counts, not what it is told" "0 rxe3:1 | 1 rxe2:1 | 2 rxe1:1 | 3 rxe0:1" \
    on n1 "${reversed[@]}" --nic-bind=none env -u SLURM_STEP_GPUS -u ROCR_VISIBLE_DEVICES \
    nearnic exec --policy auto -- show NEARNIC_PORTS
ends "constrained: verify is told the plugin's sysfs_root" 0 '^4 of 4 ranks ok' \
    on n1 "${reversed[@]}" --mpi=pmix nearnic verify --timeout 90

# The process that reads the job's files cannot be killed, and must not keep the step's cgroup, and so the node, busy.
on n1 sh -c 'mkdir /tmp/dead; stall /tmp/dead >/run/stall.log 2>&1 & echo $! >/run/stall.pid
    until grep -qs mounted /run/stall.log; do sleep 0.1; done'
gives "a home folder that never answers fails no task" "0 - | 1 -" on n1 env HOME=/tmp/dead srun -w n1 -n 2 show NEARNIC_PORTS
said "and gives one message" 1 'took too long'
quiet "and leaves the node idle" on n1 sh -c 'until [ "$(sinfo -h -n n1 -o %t)" = idle ]; do sleep 1; done'
on n1 sh -c 'kill "$(cat /run/stall.pid)"'
