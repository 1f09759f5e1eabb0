# Each rank's bytes leave by its own card, under each launcher, and by the nearest that is left when a link is down.
# shellcheck shell=bash disable=SC2154

both plugins off
leaves "without nearnic, ranks share cards" "rxe0,rxe1 rxe0,rxe1 rxe0,rxe1 rxe0,rxe1" "$mpi" 2 "$rdma" "${by_core[@]}"
both plugins on "$driver"

one_gpu_each=(--gpus-per-task=1 "--gpu-bind=map_gpu:0,1,2,3" "--cpu-bind=map_cpu:0,1,2,3")
for launcher in "${mpis[@]}"; do
    leaves "${title[$launcher]}: each rank sends by its own card" "$own_cards" "$launcher" 4 "$rdma" "${by_core[@]}"
done
leaves "srun: each rank sends by its own card" "$own_cards" srun 4 "$rdma" "${one_gpu_each[@]}"

cable n1 1 false
one_down="rxe0 rxe0 rxe2 rxe3 rxe0 rxe1 rxe2 rxe3"
for launcher in "${mpis[@]}"; do
    leaves "${title[$launcher]}: a rank whose link is down stays on its socket" "$one_down" "$launcher" 4 "$rdma" "${by_core[@]}"
done
leaves "srun: a rank whose link is down stays on its socket" "$one_down" srun 4 "$rdma" "${one_gpu_each[@]}"
cable n1 1 true

leaves "a lone rank with one GPU stripes over its socket's rails" "rxe2,rxe3 rxe2,rxe3" \
    "$mpi" 1 "$rdma" ROCR_VISIBLE_DEVICES=3 --bind-to none
gives "and NEARNIC_PORTS is still the nearest" "0 rxe3:1 | 1 rxe3:1" \
    on n1 launch "$mpi" 1 ROCR_VISIBLE_DEVICES=3 --bind-to none -- show NEARNIC_PORTS
leaves "so does a lone task of srun" "rxe0,rxe1 rxe0,rxe1" srun 1 "$rdma" --gpus-per-task=1
leaves "idle rails are divided among the ranks" "rxe2,rxe3 rxe0,rxe1 rxe2,rxe3 rxe0,rxe1" \
    "$mpi" 2 "$rdma" ROCR_VISIBLE_DEVICES=2,1 --bind-to none

if has_openmpi5; then
    # A program may take the GPU of its local rank, which Open MPI 5 numbers by socket here, or count by rank.
    by_package=(conda 4 "$rdma" --map-by package)
    gives "--map-by package: local ranks do not rise with the ranks" "0 0 | 1 2 | 2 1 | 3 3 | 4 0 | 5 2 | 6 1 | 7 3" \
        on n1 launch "${by_package[@]}" -- show OMPI_COMM_WORLD_LOCAL_RANK
    leaves "--map-by package: a rank keeps the cards of both GPUs that it may take" \
        "rxe0 rxe1,rxe2 rxe1,rxe2 rxe3 rxe0 rxe1,rxe2 rxe1,rxe2 rxe3" "${by_package[@]}"
    ends "--map-by package: verify agrees" 0 '^8 of 8 ranks ok, on 2 nodes' on n1 launch "${by_package[@]}" -- nearnic verify --timeout 90
fi
