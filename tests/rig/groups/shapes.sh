# No link carries more with nearnic than the busiest did without, although only one rank of a node sends or only one node
# has nearnic. Small messages gain, since they no longer share a card. tests/rig/bench has many more jobs.
# shellcheck shell=bash disable=SC2154

small_pairs=$(flows 0 3 'r + 4'):4:16 large_pairs=$(flows 0 3 'r + 4'):256:1 leader=0-4:256:1 bcast=bcast:512:1

# gains NAME FILE SHAPE LEAST: against the same job in the file `neither`.
gains() {
    local ratio
    if ratio=$(gain "$2" neither "$3") && is_at_least "$ratio" "$4"; then
        pass "$1"
    else
        fail "$1" "expected $4x, and got ${ratio:-nothing}: $(grep "^$3 " "$2" neither)"
    fi
}

for installed in neither n2 both; do
    nearnic_on $installed
    measure $installed 1 conda 4 "${by_core[@]}" -- "$small_pairs" "$large_pairs" $leader $bcast
done
gains "all pairs: small messages leave by twice as many cards" both "$small_pairs" 1.9
gains "all pairs: large messages fill every link" both "$large_pairs" 0.95
gains "a leader stripes as it does without nearnic" both $leader 0.95
gains "and so does MPI_Bcast" both $bcast 0.95
for shape in "$small_pairs" "$large_pairs" $leader $bcast; do
    gains "nearnic on the receiving node alone: $shape" n2 "$shape" 0.95
done

nearnic_on component
measure component 1 srun 4 --cpu-bind=map_cpu:0,1,2,3 -- "$small_pairs"
gains "srun with the component alone gains as much" component "$small_pairs" 1.9
measure component 1 srun 4 --cpu-bind=map_cpu:0,1,2,3 --gpus-per-task=1 --gpu-bind=map_gpu:0,1,2,3 -- "$small_pairs"
gains "also where each task may open only its own GPU" component "$small_pairs" 1.9

# with_and_without JOB...
with_and_without() { for installed in neither both; do nearnic_on $installed && measure $installed 1 "$@"; done; }
with_and_without conda 4 --map-by package UCX_UNIFIED_MODE=y -- "$large_pairs"
gains "unified mode runs" both "$large_pairs" 0.95
two_pairs=0-2,1-3
with_and_without conda 2 "${by_core[@]}" "$no_gpus" --through rebind 0,2 -- $two_pairs:256:1
gains "a rank that a wrapper moves stripes over its new socket's cards" both $two_pairs:256:1 0.95
with_and_without debian 2 "${by_core[@]}" "$no_gpus" --through "${ucx_1_18[@]}" -- $two_pairs:4:16 0-2:256:1
gains "UCX 1.18: small messages leave by twice as many cards" both $two_pairs:4:16 1.9
gains "UCX 1.18: a leader still stripes" both 0-2:256:1 0.95
