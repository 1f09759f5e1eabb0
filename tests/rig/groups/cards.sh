# Each rank's small messages leave by its own card, under each launcher, and its large ones by two.
# shellcheck shell=bash disable=SC2154

both plugins on "$driver"
left=rxe0,rxe1 right=rxe2,rxe3
one_gpu_each=(--gpus-per-task=1 "--gpu-bind=map_gpu:0,1,2,3" "--cpu-bind=map_cpu:0,1,2,3")
leaves "srun: each rank has its own card, and stripes over its socket's" \
    "$(twice rxe0/$left rxe1/$left rxe2/$right rxe3/$right)" srun 4 "$rdma" "${one_gpu_each[@]}"
# Before 1.22, UCX sends small messages by the first card near the rank's cores, however they are rated.
leaves "Debian's Open MPI: unbound ranks stripe over their GPUs' sockets" \
    "$(twice rxe0/$right rxe0/$left)" debian 2 "$rdma" ROCR_VISIBLE_DEVICES=3,1 --bind-to none
leaves "Debian's Open MPI: with ports_per_rank=1, each sends by its own card alone" \
    "$(twice rxe0/rxe0 rxe1/rxe1 rxe2/rxe2 rxe3/rxe3)" debian 4 "$rdma" NEARNIC_PORTS_PER_RANK=1 "${by_core[@]}"

leaves "ranks far from their GPUs send host memory by the cards near their cores, each by another" \
    "$(twice rxe1/$left rxe0/$left)" conda 2 "$rdma" ROCR_VISIBLE_DEVICES=3,2 "${by_core[@]}"

cable n1 1 false
leaves "a rank whose link is down stays on its socket, and stripes to the other" \
    "rxe0/rxe0,rxe3 rxe0/rxe0,rxe3 rxe0/$left rxe1/$left" conda 2 "$rdma" ROCR_VISIBLE_DEVICES=0,1 "${by_core[@]}"
cable n1 1 true

one_gpu=(conda 1 "$rdma" ROCR_VISIBLE_DEVICES=3 --bind-to none)
both sh -c 'echo UCX_MAX_RNDV_RAILS=4 >~/ucx.conf'
leaves "with UCX_MAX_RNDV_RAILS=4 in ucx.conf, a rank stripes over four" "$(twice rxe3/$left,$right)" "${one_gpu[@]}" -- taskset -c 3
both sh -c 'echo UCX_IB_PCI_BW=rxe0:1Gbps,rxe2:1Gbps,rxe3:1Gbps >~/ucx.conf'
leaves "a rating in ucx.conf stays" "rxe1 rxe1" "${one_gpu[@]}"
both rm /root/ucx.conf

# A program may take the GPU of its local rank, which Open MPI 5 numbers by socket here, or count by rank.
by_package=(conda 4 "$rdma" --map-by package)
gives "--map-by package: a rank keeps the cards of both GPUs that it may take" \
    "0 0 rxe0:1 | 1 2 rxe1:1,rxe2:1 | 2 1 rxe1:1,rxe2:1 | 3 3 rxe3:1 | 4 0 rxe0:1 | 5 2 rxe1:1,rxe2:1 | 6 1 rxe1:1,rxe2:1 | 7 3 rxe3:1" \
    on n1 launch "${by_package[@]}" -- show OMPI_COMM_WORLD_LOCAL_RANK NEARNIC_PORTS
ends "--map-by package: verify accepts the wider lists" 0 '^8 of 8 ranks ok, on 2 nodes' \
    on n1 launch "${by_package[@]}" -- nearnic verify --timeout 90
