# A card leaves the bus while daemons that have seen it are running.
# shellcheck shell=bash disable=SC2154

# This prun loses its last -x, with or without nearnic.
prun=("$openmpi5/bin/prun" --dvm-uri file:/run/dvm -x ROCR_VISIBLE_DEVICES=1 -x LOST=1 -H "n1,n2" -n 2 --bind-to none)
on n1 sh -c "setsid $openmpi5/bin/prte -H n1,n2 --report-uri /run/dvm >/run/dvm.log 2>&1 &
    until grep -qs 'DVM ready' /run/dvm.log; do sleep 0.5; done"
gives "a standing daemon gives a rank the card beside its GPU" "0 rxe1:1 | 1 rxe1:1" on n1 "${prun[@]}" show NEARNIC_PORTS

monitor n1 device_del '"id": "card1"'
on n1 sh -c 'while [ -e /sys/class/infiniband/rxe1 ]; do sleep 0.5; done'

gives "a card that has left the bus is not given by that daemon" "0 rxe0:1 | 1 rxe1:1" on n1 "${prun[@]}" show NEARNIC_PORTS
gives "and its jobs run" "0 rxe0,rxe2 | 1 rxe0,rxe1" on n1 "${prun[@]}" env "$rdma" turns-conda 256
both plugins on "$driver"
gives "nor is it given under Slurm" "0 rxe0:1 | 1 rxe0:1,rxe1:1" on n1 launch srun 1 --gres=gpu:2 -- show NEARNIC_PORTS
ends "and doctor names the GPU that has lost its card" 1 'GPU 1' on n1 nearnic doctor --quick
