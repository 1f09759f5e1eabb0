#define _GNU_SOURCE
#include "server.h"
#include "nearnic.h"

#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    sem_t done;
    reply_t reply;
} call_t;

static call_t *call_new(void)
{
    call_t *call = calloc(1, sizeof *call);
    sem_init(&call->done, 0, 0);
    return call;
}

static reply_t call_wait(call_t *call, pmix_status_t started)
{
    if (started == PMIX_SUCCESS) {
        while (sem_wait(&call->done)) {}
    } else {
        call->reply.status = started == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : started;
    }
    reply_t reply = call->reply;
    sem_destroy(&call->done);
    free(call);
    return reply;
}

static void on_done(pmix_status_t status, void *data)
{
    call_t *call = data;
    call->reply.status = status;
    sem_post(&call->done);
}

static void keep(call_t *call, pmix_info_t *info, size_t count)
{
    call->reply.info = calloc(count + 1, sizeof *info);
    call->reply.count = count;
    for (size_t i = 0; i < count; i++) PMIx_Info_xfer(&call->reply.info[i], &info[i]);
}

static void on_prepared(pmix_status_t status, pmix_info_t *info, size_t count, void *call, pmix_op_cbfunc_t release,
                        void *data)
{
    keep(call, info, count);
    if (release) release(PMIX_SUCCESS, data);
    on_done(status, call);
}

static void on_collected(pmix_status_t status, pmix_info_t *info, size_t count, void *call,
                         pmix_release_cbfunc_t release, void *data)
{
    keep(call, info, count);
    if (release) release(data);
    on_done(status, call);
}

void reply_free(reply_t reply)
{
    for (size_t i = 0; i < reply.count; i++) PMIx_Value_destruct(&reply.info[i].value);
    free(reply.info);
}

void server_start(void)
{
    static pmix_server_module_t callbacks;
    if (PMIx_server_init(&callbacks, NULL, 0) == PMIX_SUCCESS) return;
    fputs("PMIx_server_init failed\n", stderr);
    exit(2);
}

int server_version(void)
{
    /* One test makes the library claim no version at all. */
    const char *digits = strpbrk(PMIx_Get_version(), "0123456789");
    return digits ? atoi(digits) : 0;
}

void server_stop(void)
{
    if (PMIx_server_finalize() != PMIX_SUCCESS) exit(2);
}

static pmix_info_t info_of(const char *key, pmix_value_t value)
{
    pmix_info_t info = {.value = value};
    snprintf(info.key, sizeof info.key, "%s", key);
    return info;
}

pmix_info_t bytes_info(const char *key, pmix_data_type_t type, const void *bytes, size_t size)
{
    return info_of(key, (pmix_value_t) {type, {.bo = {(char *) bytes, size}}});
}

static pmix_proc_t proc_of(const char *job, uint32_t rank)
{
    pmix_proc_t proc = {.rank = rank};
    snprintf(proc.nspace, sizeof proc.nspace, "%s", job);
    return proc;
}

reply_t server_prepare(const char *job, bool with_variables)
{
    pmix_info_t wanted = info_of(PMIX_SETUP_APP_ENVARS, (pmix_value_t) {PMIX_BOOL, {.flag = with_variables}});
    pmix_proc_t proc = proc_of(job, 0);
    call_t *call = call_new();
    return call_wait(call, PMIx_server_setup_application(proc.nspace, &wanted, 1, on_prepared, call));
}

typedef struct {
    char cpu[12];
    pmix_info_t fields[4];
    pmix_data_array_t array;
} rank_t;

pmix_status_t server_register(job_t job)
{
    enum { JOB_FIELDS = 7 };
    pmix_info_t *info = calloc(job.ranks + JOB_FIELDS, sizeof *info);
    rank_t *ranks = calloc(job.ranks, sizeof *ranks);
    char *peers = calloc(job.ranks, 8), *end = peers, host[256] = "", *nodes, *procs;
    nearnic_device_t device = {(char *) job.device, (char *) job.device, PMIX_DEVTYPE_OPENFABRICS};
    pmix_data_array_t devices = {NEARNIC_PMIX_DEVICE, 1, &device};
    bool has_device_type = job.device && server_version() >= 6;
    for (uint32_t r = 0; r < job.ranks; r++) {
        pmix_info_t *field = ranks[r].fields;
        char *next_local = NULL;
        uint16_t local_rank = job.local_ranks ? strtoul(job.local_ranks, &next_local, 10) : r;
        if (next_local) job.local_ranks = next_local + (*next_local == ',');
        end += sprintf(end, r ? ",%u" : "%u", r);
        *field++ = info_of(PMIX_RANK, (pmix_value_t) {PMIX_PROC_RANK, {.rank = r}});
        *field++ = info_of(PMIX_LOCAL_RANK, (pmix_value_t) {PMIX_UINT16, {.uint16 = local_rank}});
        if (job.cpus) {
            sprintf(ranks[r].cpu, "%u", (job.first_cpu + r) % job.cpus);
            *field++ = info_of(PMIX_CPUSET, (pmix_value_t) {PMIX_STRING, {.string = ranks[r].cpu}});
        }
        if (job.device && r == 0)
            *field++ =
                info_of(PMIX_DEVICE_ID, has_device_type ? (pmix_value_t) {PMIX_DATA_ARRAY, {.darray = &devices}}
                                                        : (pmix_value_t) {PMIX_STRING, {.string = device.osname}});
        ranks[r].array = (pmix_data_array_t) {PMIX_INFO, field - ranks[r].fields, ranks[r].fields};
        info[JOB_FIELDS + r] =
            info_of(PMIX_PROC_INFO_ARRAY, (pmix_value_t) {PMIX_DATA_ARRAY, {.darray = &ranks[r].array}});
    }
    gethostname(host, sizeof host - 1);
    PMIx_generate_regex(host, &nodes);
    PMIx_generate_ppn(peers, &procs);
    PMIx_Info_load(&info[0], PMIX_NODE_MAP, nodes, PMIX_REGEX);
    PMIx_Info_load(&info[1], PMIX_PROC_MAP, procs, PMIX_REGEX);
    info[2] = info_of(PMIX_JOB_SIZE, (pmix_value_t) {PMIX_UINT32, {.uint32 = job.ranks}});
    info[3] = info_of(PMIX_LOCAL_SIZE, (pmix_value_t) {PMIX_UINT32, {.uint32 = job.ranks}});
    info[4] = info_of(PMIX_LOCAL_PEERS, (pmix_value_t) {PMIX_STRING, {.string = peers}});
    info[5] = info_of(job.apps ? PMIX_JOB_NUM_APPS : "test.apps", (pmix_value_t) {PMIX_UINT32, {.uint32 = job.apps}});
    info[6] = info_of(job.binding ? PMIX_BINDTO : "test.binding",
                      (pmix_value_t) {PMIX_STRING, {.string = job.binding ? (char *) job.binding : ""}});

    pmix_proc_t proc = proc_of(job.name, 0);
    call_t *call = call_new();
    reply_t reply = call_wait(
        call, PMIx_server_register_nspace(proc.nspace, job.ranks, info, job.ranks + JOB_FIELDS, on_done, call));
    free(info[0].value.data.bo.bytes), free(info[1].value.data.bo.bytes);
    free(nodes), free(procs), free(peers), free(ranks), free(info);
    /* PMIx 7 forks on the thread that brings the answers, so there the component cannot wait for them. */
    if (server_version() >= 7) server_await_answers();
    return reply.status;
}

void server_await_answers(void) { server_deliver(NULL, 0), server_deliver(NULL, 0); }

pmix_status_t server_give(const char *job, pmix_info_t *info, size_t count)
{
    pmix_proc_t proc = proc_of(job, 0);
    call_t *call = call_new();
    return call_wait(call, PMIx_server_setup_local_support(proc.nspace, info, count, on_done, call)).status;
}

pmix_status_t server_fork(const char *job, uint32_t rank, char ***env)
{
    pmix_proc_t proc = proc_of(job, rank);
    return PMIx_server_setup_fork(&proc, env);
}

pmix_status_t server_admit(const char *job, uint32_t rank)
{
    pmix_proc_t proc = proc_of(job, rank);
    call_t *call = call_new();
    return call_wait(call, PMIx_server_register_client(&proc, getuid(), getgid(), NULL, on_done, call)).status;
}

void server_deregister(const char *job)
{
    pmix_proc_t proc = proc_of(job, 0);
    call_t *call = call_new();
    PMIx_server_deregister_nspace(proc.nspace, on_done, call);
    call_wait(call, PMIX_SUCCESS);
}

reply_t server_collect(void)
{
    call_t *call = call_new();
    return call_wait(call, PMIx_server_collect_inventory(NULL, 0, on_collected, call));
}

pmix_status_t server_deliver(pmix_info_t *info, size_t count)
{
    call_t *call = call_new();
    return call_wait(call, PMIx_server_deliver_inventory(info, count, NULL, 0, on_done, call)).status;
}

pmix_status_t server_launch(job_t job)
{
    reply_t prepared = server_prepare(job.name, true);
    pmix_status_t status = prepared.status;
    if (status == PMIX_SUCCESS) status = server_register(job);
    if (status == PMIX_SUCCESS) status = server_give(job.name, prepared.info, prepared.count);
    reply_free(prepared);
    return status;
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}
