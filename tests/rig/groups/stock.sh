# Soft-RoCE devices as the kernel makes them: on no bus, with only the name of their interface.
# shellcheck shell=bash disable=SC2154

gives "stock devices: are no rails until they are named" "0 - | 1 -" on n1 launch "$mpi" 1 -- show NEARNIC_PORTS
# A remote daemon decides whether to open the component before it has seen any job's settings.
both sh -c 'echo "devices = \"rxe*\"" >/etc/nearnic.toml'
leaves "stock devices: the component finds their place through the interface" "$(twice rxe3 rxe0)" \
    "$mpi" 2 "$rdma" ROCR_VISIBLE_DEVICES=3,0 --bind-to none
both rm /etc/nearnic.toml
leaves "stock devices: so does the SPANK plugin" "rxe2 rxe2" \
    srun 1 "$rdma" NEARNIC_DEVICES=rxe0,rxe2 -c 4 --cpu-bind=map_cpu:3 --nic-bind=cpu
