# shellcheck shell=bash disable=SC2016,SC2154
# What the manual's table of launchers promises of the component and the agent on one node. The suites
# test cores themselves, since a DVM keeps its own binding.
#
# This needs `show`, `placed` and the logger, and a launcher that has the agent and replays the machine with two CPUs.

# keeps_promises NAME SWAPPED LAUNCHER...: SWAPPED are the flags that bind rank 0 to core 1 and rank 1 to core 0.
keeps_promises() {
    local name=$1 swapping
    read -ra swapping <<<"$2"
    shift 2
    # With or without the plugin, PRRTE 3.0 loses the last -x given to prun.
    local last=(-x LAST=1)
    gives "$name: writes the libraries' variables" "0 mlx5_1:1 =mlx5_1:1,mlx5_0:1 | 1 mlx5_0:1 =mlx5_1:1,mlx5_0:1" \
        "$@" -n 2 show UCX_NET_DEVICES NCCL_IB_HCA
    gives "$name: sees the rank's variables" "0 mlx5_0:1 | 1 mlx5_1:1" "$@" -n 2 -x CUDA_VISIBLE_DEVICES=1,0 "${last[@]}" show NEARNIC_PORTS
    gives "$name: assigns GPUs" "0 1 mlx5_0:1 | 1 0 mlx5_1:1" \
        "$@" -n 2 "${swapping[@]}" -x NEARNIC_ASSIGN=gpus "${last[@]}" show CUDA_VISIBLE_DEVICES NEARNIC_PORTS
    # Only the memory beside CPU 0 is sure to exist on this machine.
    run "$@" -n 2 "${swapping[@]}" -x NEARNIC_ASSIGN=cores,memory "${last[@]}" placed
    said "$name: assigns memory" 1 '^1 [^ ]+ prefer:0 '
    : >"$work/syslog"
    run "$@" -n 2 "${swapping[@]}" -x NEARNIC_OBSERVE=1 "${last[@]}" true
    logged "$name: knows its peers' bindings" 1 '[.ranks[].has.cores] == ["1", "0"]'
}
