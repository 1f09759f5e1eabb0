# A real Slurm with two slurmd, n1 and n2, for the suites and benchmarks that need one.
# shellcheck shell=bash disable=SC2034

# shellcheck source=tests/launch/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

has_slurm() { ((EUID == 0)) && [[ -x /usr/sbin/slurmd && -f $release/libnearnic_spank.so ]]; }

# slurm_suite SECONDS "$@": starts a suite, and the controller.
slurm_suite() {
    if ! has_slurm; then
        missing "Slurm, which needs root, slurmd and the SPANK plugin"
        finish
    fi
    suite "$@"
    install_show
    add_hosts n1 n2
    # Tasks run as nobody, who may not be able to read the checkout.
    cp "$mini" n1.xml
    cp "$machines/dgx-two-rails-down.xml" n2.xml
    install "$release/libnearnic_spank.so" spank.so
    compile container.so -shared -fPIC "$root/tests/launch/container.c"
    mkdir state spool dev
    mkdir -m 1777 tmp/n1 tmp/n2
    mknod -m 666 dev/nvidia0 c 1 5
    mknod -m 666 dev/nvidia1 c 1 7
    export SLURM_CONF=$work/slurm.conf
    cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=head
AuthInfo=socket=/run/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool/%n
TmpFS=$work/tmp/%n
SlurmdPidFile=$work/%n.pid
SlurmctldPidFile=$work/head.pid
SlurmdLogFile=$work/%n.log
SlurmctldLogFile=$work/head.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
NodeName=n[1-2] Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
    echo "Name=gpu File=$work/dev/nvidia[0-1]" >gres.conf
    # From 23.02 on, slurmd wants a cgroup tree unless told otherwise.
    if ! slurmd -V | grep -q ' 22\.'; then echo CgroupPlugin=disabled >cgroup.conf; fi
    head -c 128 /dev/urandom >munge.key
    chmod 400 munge.key
    munged --force --socket=/run/munge.socket --key-file=munge.key --log-file=munge.log --pid-file=munge.pid --seed-file=munge.seed
    slurmctld -D -c >/dev/null 2>&1 &
}

all_idle() { [[ $(sinfo -h -o '%t %D') == "idle 2" ]]; }
daemons=()

stop_nodes() {
    ((${#daemons[@]})) || return 0
    wait_for all_idle
    kill "${daemons[@]}"
    wait "${daemons[@]}"
    daemons=()
}

# start_daemons [NAME=VALUE...]: starts both slurmd with that environment, each replaying its own machine.
start_daemons() {
    local host
    for host in n1 n2; do
        env PMIX_MCA_pmix_hwloc_topo_file="$work/$host.xml" "$@" on "$host" slurmd -D >"$host.out" 2>&1 &
        daemons+=($!)
    done
}

# start_nodes PLUGSTACK [NAME=VALUE...]: restarts both with that plugstack.conf, and waits for them.
start_nodes() {
    echo "$1" >plugstack.conf
    shift
    stop_nodes
    start_daemons "$@"
    if ! { wait_for on n1 scontrol show slurmd && wait_for on n2 scontrol show slurmd && wait_for all_idle; }; then
        fail "Slurm starts" "$(tail -n 20 head.log n1.out)"
        finish
    fi
}
as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
srun=("${as_user[@]}" srun --quiet -w n1)
