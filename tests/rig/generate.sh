# Jobs that nobody chose. The same seed gives the same job with every bash.
# shellcheck shell=bash disable=SC2034,SC2154

# draw COUNT: puts a number below COUNT in $drawn.
draw() {
    local hash=$((++state))
    for _ in 1 2 3; do hash=$(((hash ^ hash >> 16) * 0x45d9f3b & 0xffffffff)); done
    drawn=$(((hash >> 8) % $1))
}

# pick NAME CHOICE...
pick() {
    local choices=("${@:2}")
    draw ${#choices[@]}
    printf -v "$1" %s "${choices[drawn]}"
}

# some_of_four NAME COUNT: so many of 0 to 3, in any order, as in 2,0.
some_of_four() {
    local left=(0 1 2 3) list=''
    while ((${#left[@]} > 4 - $2)); do
        draw ${#left[@]}
        list+=,${left[drawn]}
        left=("${left[@]:0:drawn}" "${left[@]:drawn+1}")
    done
    printf -v "$1" %s "${list#,}"
}

mpirun_placement() {
    local binding gpus
    pick binding "--bind-to none" "--map-by core --bind-to core" "--map-by numa --bind-to core" "--map-by numa --bind-to numa"
    read -ra placement <<<"$binding"
    # Most jobs see as many GPUs as they have ranks.
    pick gpus 0 0 "$on_n1" "$on_n1" "$on_n1" "$on_n2" 1 2 4
    some_of_four gpus "$gpus"
    placement+=("ROCR_VISIBLE_DEVICES=$gpus")
}

srun_placement() {
    local cores gpus
    some_of_four cores "$on_n1"
    some_of_four gpus "$on_n1"
    pick cores none "map_cpu:$cores" "map_cpu:$cores"
    pick gpus "" "--gpu-bind=map_gpu:$gpus" "--gpu-bind=map_gpu:$gpus"
    # The tasks divide whole nodes evenly, so that they can be bound to any of their cores and GPUs.
    placement=(-c $((4 / on_n1)) "--cpu-bind=$cores" ${gpus:+--gres=gpu:4 "$gpus"})
}

# some_flows NAME: some ranks of each node send to some of the other, and at least one does.
some_flows() {
    local count one other list=''
    pick count 1 2 3 4 6
    while ((count--)); do
        draw "$on_n1" && one=$drawn
        draw "$on_n2" && other=$((on_n1 + drawn))
        draw 4
        if ((drawn)); then one=$one-$other; else one=$other-$one; fi
        [[ $list == *,$one* ]] || list+=,$one
    done
    printf -v "$1" %s "${list#,}"
}

# add_shape WHO KIB...: with one of those sizes, and enough messages that the barriers' bytes do not count.
add_shape() {
    local kib
    pick kib "${@:2}"
    [[ " ${shapes[*]} " == *" $1:$kib:"* ]] || shapes+=("$1:$kib:$((kib < 64 ? 64 / kib : 1))")
}

# What happens to the ranks after their launch: nothing, a move, a late variable, or a container that forbids CMA.
some_wrapper() {
    local kind cores
    some_of_four cores 4
    pick kind "" "" "" "rebind $cores" "rebind $cores" no-cma "env UCX_TLS=rc_v,ud_v" "env UCX_MAX_RNDV_RAILS=4" "env $no_gpus"
    read -ra wrapper <<<"${kind:+--through $kind}"
}

# generate SEED: sets $launcher, $on_n1 and $on_n2 (its ranks), $placement, $dead_link, $installed, $shapes
# and $wrapper.
generate() {
    local state=$(($1 * 1000)) drawn who
    pick launcher conda conda debian srun
    pick on_n1 1 2 2 3 4 4
    pick on_n2 "$on_n1" "$on_n1" "$on_n1" 1 2 3 4
    if [[ $launcher == srun ]]; then
        on_n1=$((on_n1 == 3 ? 4 : on_n1)) on_n2=$on_n1
        srun_placement
    else
        mpirun_placement
    fi
    pick dead_link "" "" "" "" n1 n2
    draw 4
    dead_link+=${dead_link:+ $drawn}
    pick installed both both both n1 n2

    shapes=()
    some_flows who && add_shape "$who" 4 8 16
    some_flows who && add_shape "$who" 64 128 256
    add_shape "$(flows 0 $((on_n1 - 1)) "on_n1 + r % on_n2")" 4 32 256
    pick who bcast allreduce alltoall "$(flows 0 $((on_n1 + on_n2 - 1)) "(r + 1) % (on_n1 + on_n2)")"
    add_shape "$who" 16 64 256
    some_wrapper
}
