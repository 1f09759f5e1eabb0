# UCX's list also selects its TCP interfaces, and a list in its own file is the user's.
# shellcheck shell=bash disable=SC2154,SC2016

one_gpu=(1 ROCR_VISIBLE_DEVICES=2 --bind-to none)
# by_tcp NAME LAUNCHER ARGUMENT...: the job runs, and no rank sends by RDMA.
by_tcp() {
    run on n1 launch "$2" "${one_gpu[@]}" "${@:3}" "turns-$2" 256
    if ((status == 0 && $(grep -cE '^[01] (rail[0-3](,rail[0-3])*|elsewhere)$' <<<"$output") == 2)); then pass "$1"; else fail "$1"; fi
}

for launcher in "${mpis[@]}"; do
    # Verbs are a module of UCX's, which a build without them lacks.
    by_tcp "${title[$launcher]}: a UCX without verbs still has TCP" "$launcher" -- env UCX_MODULES=^ib,rdmacm
    by_tcp "${title[$launcher]}: so has one that is given UCX_TLS=tcp after the launch" "$launcher" -- env UCX_TLS=tcp
done
by_tcp "interfaces are live beside --topology too" debian -- \
    sh -c 'exec nearnic exec --topology /rig/mini-2cpu.xml -- env UCX_TLS=tcp "$@"' -
gives "UCX connects by the IP address of an interface that is no rail" hello \
    on n1 launch debian "${one_gpu[@]}" -- by-address 198.18.9.1

both sh -c 'echo UCX_TLS=tcp >~/ucx.conf'
by_tcp "UCX_TLS=tcp in ucx.conf" "$mpi" --
both sh -c 'echo UCX_NET_DEVICES=rxe1:1 >~/ucx.conf'
leaves "a device list in ucx.conf stays" "rxe1 rxe1" "$mpi" "${one_gpu[@]}" "$rdma"
leaves "and stays under srun" "rxe1 rxe1" srun 1 "$rdma" --gpus-per-task=1
both rm /root/ucx.conf
