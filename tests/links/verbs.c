// A stand-in for libibverbs, for what the two-node RoCE rig cannot show: InfiniBand addresses, more nodes, and a driver
// that hangs. It moves no data. It is built against the real header, and aborts on a request that a card would refuse.
//
// Host nN has the cards mlx5_0 and mlx5_1, and card C has the LID 16 N + C. FAULT names the host and what is wrong:
// "n3 sends" or "n3 receives" at half rate on mlx5_0, "n3 swapped" on isolated rails, or "n3 hangs" in a write.
#include <assert.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port

enum { CARDS = 2, LIDS_PER_NODE = 16, LKEY = 1000, RKEY = 2000, MOST_WRITES = 128 };
static const double BYTES_PER_SECOND = 100e6 / 8;

// Stands for a completion queue and for its one queue pair.
struct connection {
    struct ibv_qp qp;
    struct ibv_cq cq;
    int lid, peer_lid, depth, first, count;
    double busy_until;
    struct {
        uint64_t id;
        double time;
    } completions[MOST_WRITES];
};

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
    snprintf(wanted, sizeof wanted, "n%d %s", lid / LIDS_PER_NODE, fault);
    return getenv("FAULT") && strstr(getenv("FAULT"), wanted);
}

static int network(int lid)
{
    bool is_isolated = getenv("FAULT") && strstr(getenv("FAULT"), "swapped");
    return is_isolated ? (lid % CARDS) ^ has_fault(lid, "swapped") : 0;
}

static struct connection *owner(struct ibv_cq *cq) { return (void *) ((char *) cq - offsetof(struct connection, cq)); }

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *write, struct ibv_send_wr **refused)
{
    struct connection *it = (struct connection *) qp;
    const struct ibv_mr *region = &regions[it->lid % CARDS];
    bool is_slow = (it->lid % CARDS == 0 && has_fault(it->lid, "sends")) ||
                   (it->peer_lid % CARDS == 0 && has_fault(it->peer_lid, "receives"));
    assert(qp->state == IBV_QPS_RTS && refused);
    while (has_fault(it->lid, "hangs")) pause();
    // A busy host must not lower the rate, so the link counts as idle only once the writer has drained it for good.
    if (it->count == 0 && write->sg_list->length <= 4096) it->busy_until = now();
    for (; write; write = write->next) {
        assert(write->opcode == IBV_WR_RDMA_WRITE && write->num_sge == 1 && write->wr.rdma.remote_addr);
        assert(write->wr.rdma.rkey == RKEY + (unsigned) it->peer_lid && write->sg_list->lkey == region->lkey);
        assert(write->sg_list->addr == (uintptr_t) region->addr && write->sg_list->length <= region->length);
        it->busy_until += write->sg_list->length / BYTES_PER_SECOND * (is_slow ? 2 : 1);
        if (!(write->send_flags & IBV_SEND_SIGNALED)) continue;
        assert(it->count < it->depth);
        int place = (it->first + it->count++) % MOST_WRITES;
        it->completions[place].id = write->wr_id;
        it->completions[place].time = it->busy_until;
    }
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completion)
{
    struct connection *it = owner(cq);
    if (room == 0 || it->count == 0 || it->completions[it->first].time > now()) return 0;
    *completion = (struct ibv_wc) {
        .wr_id = it->completions[it->first].id,
        .status = network(it->lid) == network(it->peer_lid) ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR,
    };
    it->first = (it->first + 1) % MOST_WRITES;
    it->count--;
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
    *(struct ibv_port_attr *) attr =
        (struct ibv_port_attr) {.state = IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_2048, .lid = lid_of(context)};
    return port == 1 ? 0 : EINVAL;
}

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
    assert(attr->qp_state == qp->state + 1 && mask == (IBV_QP_STATE | needed[attr->qp_state]));
    qp->state = attr->qp_state;
    if (qp->state == IBV_QPS_INIT) assert(attr->port_num == 1 && attr->qp_access_flags == IBV_ACCESS_REMOTE_WRITE);
    if (qp->state == IBV_QPS_RTS) assert(attr->timeout > 0 && attr->retry_cnt == 7);
    if (qp->state == IBV_QPS_RTR) {
        assert(!attr->ah_attr.is_global && attr->ah_attr.port_num == 1 && attr->path_mtu == IBV_MTU_2048);
        assert(attr->dest_qp_num == attr->ah_attr.dlid);
        ((struct connection *) qp)->peer_lid = attr->ah_attr.dlid;
    }
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    qp->state = IBV_QPS_ERR;
    return 0;
}
