// Stands in for libibverbs.so.1, with the cards of /sys/class/infiniband_verbs. It moves no data, and prints
// "queue pair: NEAR FAR" for each connection to another node. All nodes have the same cards.
#define _GNU_SOURCE
#include "node.h"
#include <dirent.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_get_device_list

#define MAX_DEVICES 256
#define NEW(type, ...) memcpy(malloc(sizeof(struct type)), &(struct type) {__VA_ARGS__}, sizeof(struct type))

static struct ibv_device devices[MAX_DEVICES];

static const char *port_file(struct ibv_context *context, int port, const char *file)
{
    char path[256];
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/%d/%s", context->device->name, port, file);
    return first_line(path);
}

static int is_infiniband(struct ibv_context *context, int port)
{
    return *port_file(context, port, "link_layer") == 'I';
}

// A port's LID and the end of its GID, from which a peer can tell its node and card.
static uint16_t address_of(struct ibv_context *context, int port)
{
    return node_number() << 12 | (context->device - devices) << 4 | port;
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }
static int poll_nothing(struct ibv_cq *queue, int count, struct ibv_wc *completions) { return 0; }
static int send_nothing(struct ibv_qp *pair, struct ibv_send_wr *work, struct ibv_send_wr **bad) { return 0; }
static int receive_nothing(struct ibv_qp *pair, struct ibv_recv_wr *work, struct ibv_recv_wr **bad) { return 0; }

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[MAX_DEVICES + 1];
    struct dirent **entries;
    *count = scandir("/sys/class/infiniband_verbs", &entries, is_visible, versionsort);
    for (int index = 0; index < *count; index++) {
        list[index] = &devices[index];
        char path[512];
        snprintf(path, sizeof path, "/sys/class/infiniband_verbs/%s/ibdev", entries[index]->d_name);
        sscanf(first_line(path), "%63s", devices[index].name);
        sscanf(entries[index]->d_name, "%63s", devices[index].dev_name);
    }
    return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    return NEW(ibv_context, .device = device,
               .ops = {.poll_cq = poll_nothing, .post_send = send_nothing, .post_recv = receive_nothing});
}

// The functions of one adapter share their system image, by which NCCL joins them.
static uint64_t system_image(struct ibv_context *context)
{
    char link[256];
    unsigned domain = 0, bus = 0;
    snprintf(link, sizeof link, "/sys/class/infiniband/%s/device", context->device->name);
    char *folder = realpath(link, NULL);
    sscanf(basename(folder), "%x:%x", &domain, &bus);
    free(folder);
    return (uint64_t) (node_number() + 1) << 32 | domain << 8 | bus;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device)
{
    *device = (struct ibv_device_attr) {.max_qp = 1 << 17,
                                        .max_qp_wr = 1 << 15,
                                        .max_cqe = 1 << 22,
                                        .max_sge = 30,
                                        .max_qp_rd_atom = 16,
                                        .max_qp_init_rd_atom = 16,
                                        .sys_image_guid = system_image(context),
                                        .node_guid = address_of(context, 1)};
    while (*port_file(context, device->phys_port_cnt + 1, "state")) device->phys_port_cnt++;
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attributes)
{
    enum { ONE_LANE = 1, FOUR_LANES = 2, EIGHT_LANES = 4 };
    enum { QDR = 4, EDR = 32, HDR = 64, NDR = 128 };
    struct ibv_port_attr *port = (void *) attributes;
    int rate = atoi(port_file(context, number, "rate"));
    int lane_rate = rate / (rate < 100 ? 1 : rate < 800 ? 4 : 8);
    port->state = atoi(port_file(context, number, "state"));
    port->link_layer = is_infiniband(context, number) ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    port->lid = address_of(context, number);
    port->max_mtu = port->active_mtu = IBV_MTU_4096;
    port->gid_tbl_len = port->pkey_tbl_len = 1;
    port->active_width = rate < 100 ? ONE_LANE : rate < 800 ? FOUR_LANES : EIGHT_LANES;
    port->active_speed = lane_rate >= 100 ? NDR : lane_rate >= 50 ? HDR : lane_rate >= 25 ? EDR : QDR;
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    uint16_t address = address_of(context, port);
    *gid = (union ibv_gid) {.raw = {0xfe, 0x80, [8] = 2, [14] = address >> 8, address}};
    return 0;
}

int ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *to, int mask)
{
    if (to->qp_state != IBV_QPS_RTR || !(mask & IBV_QP_AV)) return 0;
    const uint8_t *gid = to->ah_attr.grh.dgid.raw;
    int peer = to->ah_attr.is_global ? gid[14] << 8 | gid[15] : to->ah_attr.dlid;
    if (peer >> 12 == node_number()) return 0;
    struct ibv_context far = {.device = &devices[peer >> 4 & 0xff]};
    // No cable joins InfiniBand to Ethernet, and older releases of NCCL do not check.
    if (is_infiniband(pair->context, to->ah_attr.port_num) != is_infiniband(&far, peer & 0xf)) return ENETUNREACH;
    dprintf(STDERR_FILENO, "queue pair: %s %s\n", pair->context->device->name, far.device->name);
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
    *key = 0xffff;
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return NEW(ibv_pd, .context = context); }

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t length, int access)
{
    return NEW(ibv_mr, .context = domain->context, .pd = domain, .addr = start, .length = length);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user, struct ibv_comp_channel *channel,
                             int vector)
{
    return NEW(ibv_cq, .context = context, .cq_context = user);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *attributes)
{
    static _Atomic unsigned count;
    return NEW(ibv_qp, .context = domain->context, .pd = domain, .qp_num = ++count);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    for (;;) pause();
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
const char *ibv_event_type_str(enum ibv_event_type type) { return "stand-in"; }
void ibv_free_device_list(struct ibv_device **list) {}
void ibv_ack_async_event(struct ibv_async_event *event) {}
int ibv_query_qp(struct ibv_qp *pair, struct ibv_qp_attr *attributes, int mask, struct ibv_qp_init_attr *initial)
{
    return 0;
}
int ibv_close_device(struct ibv_context *context) { return 0; }
int ibv_dealloc_pd(struct ibv_pd *domain) { return 0; }
int ibv_dereg_mr(struct ibv_mr *region) { return 0; }
int ibv_destroy_cq(struct ibv_cq *queue) { return 0; }
int ibv_destroy_qp(struct ibv_qp *pair) { return 0; }
int ibv_fork_init(void) { return 0; }
