// A stand-in for libibverbs, for what the two-node RoCE rig cannot show: InfiniBand addresses, more nodes, and a driver
// that hangs. It moves no data. It is built against the real header, and aborts on a request that a card would refuse.
//
// Host nN has the cards mlx5_0 and mlx5_1, and card C has the LID 16 N + C. These variables shape the fabric:
//
//   FAULT      Hosts and what is wrong, as in "n3 sends". On mlx5_0: it `sends` or `receives` at half rate, `loses`
//              packets both ways, has a `small` MTU, `refuses` to connect, or `fails` each write. On both cards: the
//              cables are `swapped` on isolated rails, or the rank `hangs` or `stops` in a write.
//   MBPS       What a port carries, 100 by default. One queue pair carries at most QP_MBPS.
//   TENANT     The default partition has only limited members, and each port needs a global route header.
//   SENDING    A file of 256 bytes that all hosts share. A host aborts if it is timed while its peer is.
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port

enum { CARDS = 2, LIDS_PER_NODE = 16, LKEY = 1000, RKEY = 2000, MOST_WRITES = 128, MOST_NODES = 256, PAGE = 4096 };

// Stands for a completion queue and for its one queue pair.
struct connection {
    struct ibv_qp qp;
    struct ibv_cq cq;
    int lid, peer_lid, partition, depth, first, count;
    double busy_until;
    struct {
        uint64_t id;
        double time;
    } completions[MOST_WRITES];
};

static struct {
    double busy_until, idle_until;
    int in_flight, retransmits;
} ports[CARDS];
static double port_mbps, queue_pair_mbps;
static const char *faults;
// For each host, how many timed writes it has in flight.
static volatile char *sending;

__attribute__((constructor)) static void start(void)
{
    static char unshared[MOST_NODES];
    faults = getenv("FAULT");
    port_mbps = getenv("MBPS") ? atof(getenv("MBPS")) : 100;
    queue_pair_mbps = getenv("QP_MBPS") ? atof(getenv("QP_MBPS")) : port_mbps;
    sending = unshared;
    if (getenv("SENDING"))
        sending = mmap(NULL, MOST_NODES, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("SENDING"), O_RDWR), 0);
    assert(sending != MAP_FAILED);
}

static struct ibv_device devices[CARDS] = {{.name = "mlx5_0"}, {.name = "mlx5_1"}};
static struct ibv_mr regions[CARDS];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int lid_of(const struct ibv_context *context)
{
    char host[64];
    gethostname(host, sizeof host);
    return LIDS_PER_NODE * atoi(host + 1) + (int) (context->device - devices);
}

static bool has_fault(int lid, const char *fault)
{
    char wanted[64];
    if (!faults) return false;
    snprintf(wanted, sizeof wanted, "n%d %s", lid / LIDS_PER_NODE, fault);
    return strstr(faults, wanted);
}

static bool first_card_has(int lid, const char *fault) { return lid % CARDS == 0 && has_fault(lid, fault); }

static enum ibv_mtu mtu_of(int lid) { return first_card_has(lid, "small") ? IBV_MTU_1024 : IBV_MTU_2048; }

static int network(int lid)
{
    bool is_isolated = faults && strstr(faults, "swapped");
    return is_isolated ? (lid % CARDS) ^ has_fault(lid, "swapped") : 0;
}

static struct connection *owner(struct ibv_cq *cq) { return (void *) ((char *) cq - offsetof(struct connection, cq)); }

static void count_retransmit(int card)
{
    char path[512];
    snprintf(path, sizeof path, "%s/class/infiniband/mlx5_%d/ports/1/hw_counters/packet_seq_err",
             getenv("NEARNIC_SYSFS_ROOT"), card);
    int counter = open(path, O_WRONLY);
    dprintf(counter, "%d\n", ++ports[card].retransmits);
    close(counter);
}

static double later(double a, double b) { return a > b ? a : b; }

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *write, struct ibv_send_wr **refused)
{
    struct connection *it = (struct connection *) qp;
    int card = it->lid % CARDS;
    const struct ibv_mr *region = &regions[card];
    bool is_slow = first_card_has(it->lid, "sends") || first_card_has(it->peer_lid, "receives");
    assert(qp->state == IBV_QPS_RTS && refused);
    while (has_fault(it->lid, "hangs")) pause();
    if (write->sg_list->length > 1) {
        if (has_fault(it->lid, "stops")) raise(SIGSTOP);
        sending[it->lid / LIDS_PER_NODE]++;
        assert(sending[it->peer_lid / LIDS_PER_NODE] == 0);
        if (first_card_has(it->lid, "loses") || first_card_has(it->peer_lid, "loses")) count_retransmit(card);
    }
    // A busy host must not lower the rate, so the link counts as idle only once the writer has drained it for good.
    if (ports[card].in_flight++ == 0 && write->sg_list->length <= PAGE)
        ports[card].busy_until = ports[card].idle_until = now();
    for (; write; write = write->next) {
        assert(write->opcode == IBV_WR_RDMA_WRITE && write->num_sge == 1 && write->wr.rdma.remote_addr);
        assert(write->wr.rdma.rkey == RKEY + (unsigned) it->peer_lid && write->sg_list->lkey == region->lkey);
        assert(write->sg_list->addr == (uintptr_t) region->addr && write->sg_list->length <= region->length);
        double megabits = write->sg_list->length * 8e-6 * (is_slow ? 2 : 1);
        it->busy_until = later(it->busy_until, ports[card].idle_until) + megabits / queue_pair_mbps;
        ports[card].busy_until += megabits / port_mbps;
        if (!(write->send_flags & IBV_SEND_SIGNALED)) continue;
        assert(it->count < it->depth);
        int place = (it->first + it->count++) % MOST_WRITES;
        it->completions[place].id = write->wr_id;
        it->completions[place].time = later(it->busy_until, ports[card].busy_until);
    }
    return 0;
}

static enum ibv_wc_status status_of(const struct connection *it)
{
    if (first_card_has(it->lid, "fails")) return IBV_WC_LOC_PROT_ERR;
    bool is_reached = network(it->lid) == network(it->peer_lid) && it->partition == (getenv("TENANT") ? 1 : 0);
    return is_reached ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completion)
{
    struct connection *it = owner(cq);
    if (room == 0 || it->count == 0 || it->completions[it->first].time > now()) return 0;
    *completion = (struct ibv_wc) {.wr_id = it->completions[it->first].id, .status = status_of(it)};
    it->first = (it->first + 1) % MOST_WRITES;
    it->count--;
    ports[it->lid % CARDS].in_flight--;
    if (completion->wr_id > 1) sending[it->lid / LIDS_PER_NODE]--;
    return 1;
}

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[] = {&devices[0], &devices[1], NULL};
    *count = CARDS;
    return list;
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    static struct ibv_context contexts[CARDS];
    contexts[device - devices] =
        (struct ibv_context) {.device = device, .ops = {.poll_cq = poll_cq, .post_send = post_send}};
    return &contexts[device - devices];
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    *attr = (struct ibv_device_attr) {.vendor_id = 0x02c9, .node_guid = lid_of(context)};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
    *(struct ibv_port_attr *) attr = (struct ibv_port_attr) {
        .state = IBV_PORT_ACTIVE,
        .active_mtu = mtu_of(lid_of(context)),
        .lid = lid_of(context),
        .pkey_tbl_len = 2,
        .flags = getenv("TENANT") ? IBV_QPF_GRH_REQUIRED : 0,
    };
    return port == 1 ? 0 : EINVAL;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
    static const uint16_t usual[] = {0xffff, 0}, tenant[] = {0x7fff, 0x8001};
    assert(context && port == 1 && index < 2);
    *key = htobe16(getenv("TENANT") ? tenant[index] : usual[index]);
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    assert(port == 1 && index == 0);
    *gid = (union ibv_gid) {.raw = {0xfe, 0x80, [15] = lid_of(context)}};
    return 0;
}

static int number_in(const char *variable) { return getenv(variable) ? atoi(getenv(variable)) : 0; }

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    pd->context = context;
    return pd;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    int lid = lid_of(pd->context);
    assert(iova == (uintptr_t) addr &&
           access == (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING));
    memset(addr, 0, length);
    regions[lid % CARDS] = (struct ibv_mr) {.addr = addr, .length = length, .lkey = LKEY + lid, .rkey = RKEY + lid};
    return &regions[lid % CARDS];
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *tag, struct ibv_comp_channel *channel,
                             int vector)
{
    struct connection *it = calloc(1, sizeof *it);
    assert(depth <= MOST_WRITES && !tag && !channel && vector == 0);
    it->lid = lid_of(context);
    it->depth = depth;
    return &it->cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    assert(owner(cq)->qp.state == IBV_QPS_ERR);
    free(owner(cq));
    return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    struct connection *it = owner(attr->send_cq);
    assert(attr->qp_type == IBV_QPT_RC && (int) attr->cap.max_send_wr == it->depth && attr->cap.max_send_sge == 1);
    it->qp = (struct ibv_qp) {.context = pd->context, .qp_num = it->lid, .state = IBV_QPS_RESET};
    return &it->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    static const int needed[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    };
    struct connection *it = (struct connection *) qp;
    const struct ibv_ah_attr *path = &attr->ah_attr;
    assert(attr->qp_state == qp->state + 1 && mask == (IBV_QP_STATE | needed[attr->qp_state]));
    qp->state = attr->qp_state;
    if (qp->state == IBV_QPS_INIT) {
        assert(attr->port_num == 1 && attr->qp_access_flags == IBV_ACCESS_REMOTE_WRITE);
        it->partition = attr->pkey_index;
    }
    if (qp->state == IBV_QPS_RTS) assert(attr->timeout > 0 && attr->retry_cnt == 7);
    if (qp->state == IBV_QPS_RTR) {
        if (first_card_has(it->lid, "refuses") || path->is_global != (getenv("TENANT") != NULL)) return EINVAL;
        it->peer_lid = path->dlid;
        assert(path->port_num == 1 && attr->dest_qp_num == path->dlid && path->sl == number_in("UCX_IB_SL"));
        assert(attr->path_mtu == (mtu_of(it->lid) < mtu_of(it->peer_lid) ? mtu_of(it->lid) : mtu_of(it->peer_lid)));
        assert(!path->is_global ||
               (path->grh.dgid.raw[15] == path->dlid && path->grh.traffic_class == number_in("UCX_IB_TRAFFIC_CLASS")));
    }
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    qp->state = IBV_QPS_ERR;
    return 0;
}
