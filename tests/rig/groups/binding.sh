# GPUs, cores, memory and threads, as the ranks themselves find them on two NUMA nodes. See `inside`.
# shellcheck shell=bash disable=SC2154

# On each node, one rank for each socket.
socket0="gpus=0,1 ports=rxe0:1,rxe1:1 cpus=01 threads=2 prefer=0 page=0"
socket1="gpus=2,3 ports=rxe2:1,rxe3:1 cpus=23 threads=2 prefer=1 page=1"
halves="0 $socket0 | 1 $socket1 | 2 $socket0 | 3 $socket1"
# The job sees its GPUs backwards, so every rank is far from where a launcher would put it.
backwards=ROCR_VISIBLE_DEVICES=3,2,1,0
# quarters GPUS CPUS: each is four digits, one for each rank. Their cards are rxe3 down to rxe0.
quarters() {
    local rank node lines=''
    for rank in 0 1 2 3; do
        node=$((1 - rank / 2))
        lines+="${lines:+ | }$rank gpus=${1:rank:1} ports=rxe$((3 - rank)):1 cpus=${2:rank:1} threads=1 prefer=$node page=$node"
    done
    echo "$lines"
}

both plugins on "$driver"
whole_nodes=(srun 2 -c 2 --gres=gpu:4)
gives "srun --assign=all: each rank has a socket" "$halves" on n1 launch "${whole_nodes[@]}" --assign=all -- inside
gives "srun: strict-memory binds" "${halves//prefer/bind}" on n1 launch "${whole_nodes[@]}" --assign=all,strict-memory -- inside
gives "srun: the user's binding stays, and the rest follows it" "0 $socket1 | 1 $socket0" \
    on n1 srun -w n1 -n 2 -c 2 --gres=gpu:4 --assign=all --cpu-bind=mask_cpu:0xc,0x3 inside
gives "srun: cores and memory move to the GPU that Slurm chose" "$(quarters 0000 3210)" \
    on n1 srun -w n1 -n 4 --gpus-per-task=1 --gpu-bind=map_gpu:3,2,1,0 --assign=all inside
ends "srun: verify agrees" 0 '^4 of 4 ranks ok, on 2 nodes' on n1 launch "${whole_nodes[@]}" --assign=all -- nearnic verify --timeout 90

# As a site would: the setting in its file, and the agent in the launchers' parameters.
both sh -c 'echo "assign = \"all\"" >/etc/nearnic.toml'
agent=(PRTE_MCA_odls_base_exec_agent=/rig/nearnic-agent OMPI_MCA_orte_fork_agent=/rig/nearnic-agent)
declare -A mpirun=([debian]=mpirun.openmpi [conda]=$openmpi5/bin/mpirun)
for launcher in "${mpis[@]}"; do
    gives "${title[$launcher]}: the agent gives each rank a socket" "$halves" on n1 env "${agent[@]}" launch "$launcher" 2 -- inside
    gives "${title[$launcher]}: cores and memory follow the GPUs" "$(quarters 3210 2301)" \
        on n1 env "${agent[@]}" "$backwards" "${mpirun[$launcher]}" -n 4 inside
done
leaves "ranks that the agent has bound send by their own cards" "rxe3 rxe2 rxe1 rxe0 rxe3 rxe2 rxe1 rxe0" \
    "$mpi" 4 "$rdma" "$backwards" "${agent[@]}"
ends "verify sees memory on the wrong NUMA node" error '^1 .*WRONG: .*memory' \
    on n1 env "${agent[@]}" "${mpirun[$mpi]}" -n 2 numactl --preferred=0 nearnic verify --timeout 90

if [[ -x $bare_hydra ]]; then
    # The guests cannot see the script of keep_hydras_input_open, so this does the same.
    on n1 mkfifo /tmp/open-input
    # shellcheck disable=SC2016
    guests_hydra=(sh -c 'exec "$@" <>/tmp/open-input' - "$bare_hydra")
    gives "Hydra: exec gives each rank a socket" "$halves" \
        on n1 "${guests_hydra[@]}" -launcher rsh -launcher-exec /rig/rsh -hosts n1:2,n2:2 -n 4 nearnic exec -- inside
    gives "Hydra: cores and memory follow the GPUs" "$(quarters 3210 2301)" on n1 env "$backwards" "${guests_hydra[@]}" -n 4 nearnic exec -- inside
else
    missing "conda-forge's Hydra on the rig"
fi
both rm /etc/nearnic.toml
