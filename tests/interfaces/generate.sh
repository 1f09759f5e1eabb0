# Draws two ordinary hosts from a seed.
# shellcheck shell=bash disable=SC2034

# shellcheck source=tests/interfaces/hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/hosts.sh"

# draw_hosts SEED: builds them. $drawn says what they have, and $second is a's interface on a second network, if any.
draw_hosts() {
    local host step name
    RANDOM=$1 drawn='' second=''
    fresh_hosts
    for step in idle_docker:busy_docker bmc_link kubernetes_address broken_tunnel same_address private_subnet; do
        if ((RANDOM % 2)); then step=${step%:*}; else step=${step#*:}; fi
        case $((RANDOM % 5)) in
        0 | 1) on_both "$step" && drawn+=" $step" ;;
        # An address is a duplicate only if both have it, and the head judges subnets only if both have a choice.
        2) [[ $step == same_address || $step == private_subnet ]] || { "$step" b && drawn+=" $step(b)"; } ;;
        esac
    done
    for host in "${pair[@]}"; do
        name=eth0
        ((RANDOM % 2)) || name=enp${host}s0f0
        plug main "$host" "$name"
        if ((RANDOM % 3 == 0)); then
            ip -n "$host" link add link "$name" name mv0 type macvlan mode bridge
            name=mv0
        fi
        bring_up "$host" "$name" "10.77.0.$(number_of "$host")/24"
        drawn+=" $host:$name"
    done
    add_gateway main
    if ((RANDOM % 2)); then
        second=ens5
        plug second a ens5 10.78.0.2/24
        plug second b ens6f1 10.78.0.3/24
        drawn+=" second_network"
    fi
    if ((RANDOM % 2)); then debian_names && drawn+=" debian_names"; fi
    settle
}
