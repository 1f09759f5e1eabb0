# Two hosts, a and b, in network namespaces, and the interfaces that ordinary hosts have. No host has an RDMA card.
# shellcheck shell=bash disable=SC2034

# shellcheck source=tests/launch/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../launch/lib.sh"
here=$root/tests/interfaces
pair=(a b)

# Installs `on HOST COMMAND...`, which gives a command that host's name, network and /etc/hosts.
install_on() {
    install /dev/stdin "$work/bin/on" <<SCRIPT
#!/bin/sh
exec nsenter --net="/run/netns/\$1" unshare --uts --mount sh -c \\
    'hostname "\$0" && mount --bind "$work/hosts.\$0" /etc/hosts || exit
    # Without root this may be refused, and the demo does not need it.
    if mount -t sysfs sysfs $work/own-sys 2>/dev/null; then
        mount --bind $work/own-sys/class/net /sys/class/net && mount --bind $work/own-sys/devices/virtual/net /sys/devices/virtual/net
    fi
    exec "\$@"' "\$@"
SCRIPT
    mkdir "$work/own-sys"
}

# This namespace becomes "head". Its launchers reach the hosts through `agent`, which stands in for ssh.
prepare_head() {
    hostname head
    install_on
    install /dev/stdin "$work/bin/agent" <<SCRIPT
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
host=\$1
shift
exec env -i NEARNIC_READING_LIMIT=60 HOME=$work TMPDIR=$work/tmp PATH="\$PATH" on "\$host" unshare --ipc sh -c "mount -t tmpfs tmpfs /dev/shm; \$*"
SCRIPT
    : >"$work/hosts"
    mount --bind "$work/hosts" /etc/hosts
    # No name server is asked unless a test says so.
    echo 'hosts: files' >"$work/nsswitch.conf"
    mount --bind "$work/nsswitch.conf" /etc/nsswitch.conf
    unset PMIX_MCA_mca_base_component_path
    # PRRTE 3.0 hangs, plugin or not, if a rank exits before the worker thread that forked it has noted its pid.
    export PRTE_MCA_odls_base_max_threads=0
}

install_component() { stage_component "$release/libnearnic.so" "$work/.pmix/components"; }
remove_component() { rm -rf "$work/.pmix/components"; }

# Ends what a job that hung has left on the hosts.
end_strays() {
    local host
    for host in "${pair[@]}"; do
        [[ ! -e /run/netns/$host ]] || ip netns pids "$host" | xargs -r kill -KILL 2>/dev/null
    done
    return 0
}

# Starts again, with two hosts that have only a loopback.
fresh_hosts() {
    local name
    end_strays
    for name in $(ip -o link show | awk -F '[:@] *' '$2 != "lo" { print $2 }'); do ip link delete "$name" 2>/dev/null; done
    ip -all netns delete
    for name in "${pair[@]}" elsewhere; do
        ip netns add "$name"
        ip -n "$name" link set lo up
    done
    name_hosts 10.77.0.
}

# name_hosts PREFIX: the head is PREFIX1, and the hosts follow.
name_hosts() {
    printf '127.0.0.1 localhost\n%s1 head\n%s2 a\n%s3 b\n' "$1" "$1" "$1" | tee "$work"/hosts.{a,b} >"$work/hosts"
}

# Each host's own name leads to its loopback, as Debian installs it.
debian_names() {
    local host
    for host in "${pair[@]}"; do sed "s/.* $host\$/127.0.1.1 $host/" "$work/hosts" >"$work/hosts.$host"; done
}

# bring_up HOST INTERFACE [ADDRESS]
bring_up() {
    local flags=()
    [[ ${3:-} != *:* ]] || flags=(nodad)
    [[ -z ${3:-} ]] || ip -n "$1" address add "$3" dev "$2" "${flags[@]}"
    ip -n "$1" link set "$2" up
}

# plug SWITCH HOST INTERFACE [ADDRESS]: joins a host to a switch, which is a bridge on the head.
plug() {
    ip link show "sw-$1" >/dev/null 2>&1 || { ip link add "sw-$1" type bridge && ip link set "sw-$1" up; }
    ip link add "$2-$1" type veth peer name "$3" netns "$2"
    ip link set "$2-$1" master "sw-$1" up
    bring_up "${@:2}"
}

# network INTERFACE PREFIX LENGTH: both hosts get that interface, with the addresses PREFIX2 and PREFIX3.
network() {
    plug "$1" a "$1" "${2}2/$3"
    plug "$1" b "$1" "${2}3/$3"
}

# The network that has the hosts' names, the head, and their default routes.
main_network() {
    network eth0 10.77.0. 24
    add_gateway eth0
}

# add_gateway SWITCH
add_gateway() {
    local host
    ip address add 10.77.0.1/24 dev "sw-$1"
    for host in "${pair[@]}"; do ip -n "$host" route add default via 10.77.0.1; done
}

# rated_network INTERFACE PREFIX MBPS: a network that says how fast it is, and is no faster. A veth always claims 10 Gb/s,
# but a macvlan has the speed of the tap that it is on.
rated_network() {
    local host number=0
    [[ -x $work/bin/tap ]] || compile "$work/bin/tap" "$here/tap.c"
    tap "tap-$1" "$3"
    for host in head "${pair[@]}"; do
        number=$((number + 1))
        if [[ $host == head ]]; then
            ip link add "sw-$1" link "tap-$1" up type macvlan mode bridge
        else
            ip link add link "tap-$1" name "$1" netns "$host" type macvlan mode bridge
            bring_up "$host" "$1" "$2$number/24"
            tc -n "$host" qdisc add dev "$1" root tbf rate "$3mbit" burst 128kb latency 100ms
        fi
    done
}

# The interfaces that lead nowhere. Each takes a host, and numbers its address after it where real ones differ.
number_of() { if [[ $1 == "${pair[0]}" ]]; then echo 2; else echo 3; fi; }

# lead_elsewhere HOST INTERFACE: a veth whose other end is no host of the job.
lead_elsewhere() {
    ip -n "$1" link add "$2" type veth peer name "$1-$2" netns elsewhere
    ip -n elsewhere link set "$1-$2" up
}

idle_docker() {
    ip -n "$1" link add docker0 type bridge
    bring_up "$1" docker0 172.17.0.1/16
}

busy_docker() {
    idle_docker "$1"
    lead_elsewhere "$1" veth1a2b
    ip -n "$1" link set veth1a2b master docker0 up
}

bmc_link() {
    lead_elsewhere "$1" enp0s20u2
    bring_up "$1" enp0s20u2 169.254.3.1/24
}

kubernetes_address() {
    ip -n "$1" link add cilium_host type veth peer name cilium_net
    bring_up "$1" cilium_net
    bring_up "$1" cilium_host "10.244.$(number_of "$1").1/32"
}

broken_tunnel() {
    ip -n "$1" link add flannel.1 type vxlan id 1 dstport 8472 remote 192.0.2.99
    bring_up "$1" flannel.1 "10.8.0.$(number_of "$1")/24"
}

# As VirtualBox gives every machine. Only the nodes' records show it up.
same_address() {
    lead_elsewhere "$1" enp0s3
    bring_up "$1" enp0s3 10.0.2.15/24
}

# A link to the host's own storage. Only the nodes' records show it up.
private_subnet() {
    lead_elsewhere "$1" stor0
    bring_up "$1" stor0 "192.168.$(number_of "$1").10/24"
}

# on_both FUNCTION...
on_both() {
    local step host
    for step; do
        for host in "${pair[@]}"; do "$step" "$host"; done
    done
}

# The kernel tells of a new carrier up to a second late.
settle() { sleep 1.1; }

# Neither nearnic nor Open MPI's TCP transport complained of the last command. A launcher may have, as it now and then does.
is_unwarned() { ! grep -qE 'nearnic: |btl_tcp|btl-tcp|TCP|if_inexclude' <<<"$errors"; }

# sent HOST INTERFACE: bytes so far.
sent() { on "$1" cat "/sys/class/net/$2/statistics/tx_bytes"; }

# compile_sum OUTPUT PREFIX: the Allreduce, for the MPI that is installed there.
compile_sum() { compile "$1" "$here/sum.c" -isystem "$2/include" -L"$2/lib" -Wl,-rpath,"$2/lib" -lmpi; }

# compile_for_debians OUTPUT SOURCE
compile_for_debians() {
    local flags
    read -ra flags < <(pkg-config --cflags --libs ompi-c | sed 's/-I/-isystem /g')
    compile "$1" "$here/$2" "${flags[@]}"
}

mpirun5=(env PATH="$openmpi5/bin:${work:-}/bin:$PATH" mpirun --prtemca plm_ssh_agent agent --prtemca plm_ssh_no_tree_spawn 1
    --bind-to none --host "a,b" -n 2)
# Debian's, which is Open MPI 4 on Debian 12.
debians_mpirun=(mpirun.openmpi --mca plm_rsh_agent agent --mca plm_rsh_no_tree_spawn 1 --bind-to none --host "a,b" -n 2)
over_tcp=(--mca pml ob1 --mca btl "tcp,self")
over_ucx=(--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self --mca osc sm)
