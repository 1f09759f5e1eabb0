// A rank with one UCX worker for each socket, each made and driven by a thread that is pinned there. The first half of
// the ranks sends to the second.
#pragma once
#include "job.h"

#include <pthread.h>
#include <sched.h>
#include <ucp/api/ucp.h>

enum { SOCKETS = 2, CORES_PER_SOCKET = 2, ADDRESS_BYTES = 4096, MOST_WORKER_BYTES = 512 << 10 };

static struct worker {
    ucp_worker_h worker;
    ucp_ep_h peer;
    char address[ADDRESS_BYTES], peer_address[ADDRESS_BYTES], data[MOST_WORKER_BYTES];
    int bytes;
    bool sends;
} workers[SOCKETS];

static void must(bool holds)
{
    if (!holds) _exit(5);
}

static void pin_to_socket(const struct worker *worker)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(CORES_PER_SOCKET * (worker - workers), &cpus);
    must(!sched_setaffinity(0, sizeof cpus, &cpus));
}

static void *create_worker(void *argument)
{
    struct worker *worker = argument;
    ucp_params_t tagged = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_worker_params_t serial = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_context_h context;
    ucp_address_t *address;
    size_t length;
    pin_to_socket(worker);
    must(!ucp_init(&tagged, NULL, &context) && !ucp_worker_create(context, &serial, &worker->worker));
    must(!ucp_worker_get_address(worker->worker, &address, &length) && length <= ADDRESS_BYTES);
    memcpy(worker->address, address, length);
    return NULL;
}

static void complete(struct worker *worker, void *request)
{
    must(!UCS_PTR_IS_ERR(request));
    if (!request) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        if (!ucp_worker_progress(worker->worker)) usleep(2000);
    ucp_request_free(request);
}

static void *transfer(void *argument)
{
    struct worker *worker = argument;
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (void *) worker->peer_address};
    ucp_request_param_t plain = {0};
    pin_to_socket(worker);
    if (!worker->peer) must(!ucp_ep_create(worker->worker, &to, &worker->peer));
    if (worker->sends) {
        complete(worker, ucp_tag_send_sync_nbx(worker->peer, worker->data, worker->bytes, 1, &plain));
    } else {
        complete(worker, ucp_tag_recv_nbx(worker->worker, worker->data, worker->bytes, 1, -1, &plain));
        complete(worker, ucp_ep_flush_nbx(worker->peer, &plain));
    }
    return NULL;
}

static void on_each_socket(void *(*work)(void *) )
{
    pthread_t threads[SOCKETS];
    for (int at = 0; at < SOCKETS; at++) pthread_create(threads + at, NULL, work, workers + at);
    for (int at = 0; at < SOCKETS; at++) pthread_join(threads[at], NULL);
}

static void exchange_by_workers(const struct job *job, int bytes)
{
    int peer = (job->rank + job->size / 2) % job->size;
    bool is_first_call = !workers[0].worker;
    if (is_first_call) on_each_socket(create_worker);
    for (struct worker *worker = workers; worker < workers + SOCKETS; worker++) {
        worker->bytes = bytes;
        worker->sends = job->rank < peer;
        if (is_first_call)
            MPI_Sendrecv(worker->address, ADDRESS_BYTES, MPI_CHAR, peer, 1, worker->peer_address, ADDRESS_BYTES,
                         MPI_CHAR, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    on_each_socket(transfer);
    // The peer may still need an answer from these workers.
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int done; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done; usleep(2000))
        for (int at = 0; at < SOCKETS; at++) ucp_worker_progress(workers[at].worker);
}
