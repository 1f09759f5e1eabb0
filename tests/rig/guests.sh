# The rig's two guests, as QEMU sees them: their hardware, their wiring, and how to start them and reach them.
# The host talks to a guest and to its monitor through FIFOs, and the guests to each other through sockets in $work.
# shellcheck shell=bash disable=SC2034,SC2154

image=$hosts/rig
qemu_ids=()

# hardware NODE: two sockets, each a NUMA node with two cores and two PCIe switches. A switch holds a card and a GPU.
hardware() {
    local node=$1 socket rail
    arguments+=(-machine q35 -m 2G -smp "4,sockets=2,cores=2" -nodefaults -display none -no-reboot)
    arguments+=(-device "virtio-net-pci,netdev=mgmt,mac=52:54:00:00:0$node:09,romfile=")
    for socket in 0 1; do
        arguments+=(-object "memory-backend-ram,id=memory$socket,size=1G"
            -numa "node,nodeid=$socket,cpus=$((2 * socket))-$((2 * socket + 1)),memdev=memory$socket"
            -device "pxb-pcie,id=socket$socket,bus_nr=$((64 + 64 * socket)),numa_node=$socket,bus=pcie.0")
    done
    for rail in 0 1 2 3; do
        arguments+=(-device "pcie-root-port,id=root$rail,bus=socket$((rail / 2)),chassis=$((rail + 1)),slot=0"
            -device "x3130-upstream,id=switch$rail,bus=root$rail"
            -device "xio3130-downstream,id=card-slot$rail,bus=switch$rail,chassis=$((rail + 1)),slot=1"
            -device "xio3130-downstream,id=gpu-slot$rail,bus=switch$rail,chassis=$((rail + 1)),slot=2"
            -device "virtio-net-pci,id=card$rail,netdev=rail$rail,bus=card-slot$rail,mac=52:54:00:00:0$node:0$rail,romfile=,speed=100000,duplex=full"
            -device "ati-vga,bus=gpu-slot$rail,romfile=")
    done
}

# wiring NODE: the first guest's QEMU holds a leaf hub for each rail, which both nodes' cards plug into, and a spine
# hub above them. With the uplinks off, the rails do not reach each other.
wiring() {
    local rail
    if (($1 == 2)); then
        for rail in mgmt rail{0..3}; do arguments+=(-netdev "stream,id=$rail,server=off,addr.type=unix,addr.path=$work/$rail"); done
        return
    fi
    arguments+=(-netdev "stream,id=mgmt,server=on,addr.type=unix,addr.path=$work/mgmt")
    for rail in 0 1 2 3; do
        arguments+=(-netdev "hubport,id=rail$rail,hubid=$rail"
            -netdev "stream,id=cable$rail,server=on,addr.type=unix,addr.path=$work/rail$rail"
            -netdev "hubport,id=far$rail,hubid=$rail,netdev=cable$rail"
            -netdev "hubport,id=uplink$rail,hubid=$rail" -netdev "hubport,id=spine$rail,hubid=9,netdev=uplink$rail")
    done
}

# Some nested hypervisors offer a /dev/kvm under which a stock kernel takes minutes to start. Under a real one, a kernel
# with no root file system gets as far as its panic, and so ends QEMU, in about a second.
kvm_works() {
    timeout -s KILL 5 qemu-system-x86_64 -accel kvm -cpu host -m 512 -nodefaults -display none -no-reboot \
        -kernel "$image/kernel" -append panic=-1 &
    wait $!
} >/dev/null 2>&1

# start_guest NODE
start_guest() {
    local node=$1 guest=n$1 arguments=("${processor[@]}") share
    rm -f "$work/$guest".*
    mkfifo "$work/$guest"{,.monitor}.{in,out}
    for share in usr=/usr etc=/etc "cache=$hosts"; do
        arguments+=(-virtfs "local,mount_tag=${share%%=*},path=${share#*=},security_model=none,readonly=on,multidevs=remap")
    done
    # With norandmaps a library has the same address in every rank, and QEMU translates it only once.
    arguments+=(-virtfs "local,mount_tag=shared,path=$work/shared,security_model=none"
        -kernel "$image/kernel" -initrd "$image/initramfs"
        -append "console=ttyS0 quiet panic=-1 mitigations=off transparent_hugepage=never init_on_alloc=0 no_timer_check norandmaps node=$node cache=$hosts"
        -serial "file:$work/$guest.console" -qmp "pipe:$work/$guest.monitor"
        -device virtio-serial-pci -chardev "pipe,id=commands,path=$work/$guest" -device "virtserialport,chardev=commands,nr=1")
    # Last, or QEMU would plug the devices above into a socket's bus, which takes only bridges.
    hardware "$node"
    wiring "$node"
    qemu-system-x86_64 "${arguments[@]}" </dev/null >"$work/$guest.log" 2>&1 &
    qemu_ids+=($!)
    # The monitor greets once the sockets that the second guest connects to are there.
    answer "$work/$guest.monitor.out" 60 && monitor "$guest" qmp_capabilities
}

# answer FIFO SECONDS: reads a line into $REPLY, unless a guest ends first.
answer() {
    local deadline=$((SECONDS + $2)) id
    until read -r -t 0; do
        for id in "${qemu_ids[@]}"; do kill -0 "$id" 2>/dev/null || return; done
        ((SECONDS < deadline)) || return
        sleep 0.1
    done
    read -r
} <>"$1"

# monitor GUEST COMMAND ARGUMENTS: one QMP command, whose answer it waits for.
monitor() {
    echo "{\"execute\": \"$2\", \"arguments\": {${3:-}}}" 1<>"$work/$1.monitor.in"
    while answer "$work/$1.monitor.out" 60; do
        [[ $REPLY != '{"return"'* ]] || return 0
        [[ $REPLY != '{"error"'* ]] || break
    done
    echo "QEMU did not do $2: $REPLY" >&2
    return 1
}

# set_link GUEST NAME true|false
set_link() { monitor "$1" set_link "\"name\": \"$2\", \"up\": $3"; }

# is_ready GUEST: waits for its first line, for 4 minutes or until its kernel reports a stall.
is_ready() {
    for _ in {1..48}; do
        ! answer "$work/$1.out" 5 || return 0
        ! grep -q 'rcu.*stall' "$work/$1.console" || break
    done
    return 1
}

# On a busy host, an emulated CPU now and then comes up without its timer. Both guests then start again.
boot() {
    accelerator=TCG processor=(-accel "tcg,thread=multi" -cpu Nehalem)
    if kvm_works; then accelerator=KVM processor=(-accel kvm -cpu host); fi
    for _ in 1 2 3; do
        start_guest 1 && start_guest 2 && is_ready n1 && is_ready n2 && return
        kill -KILL "${qemu_ids[@]}" 2>/dev/null || true
        wait "${qemu_ids[@]}" 2>/dev/null || true
        qemu_ids=()
        rm -f "$work"/{mgmt,rail?}
    done
    return 1
}
