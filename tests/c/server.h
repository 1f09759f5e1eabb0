/* A small resource manager on the public PMIx server API. */
#ifndef SERVER_H
#define SERVER_H

#include <pmix.h>
#include <pmix_server.h>

typedef struct {
    pmix_status_t status;
    pmix_info_t *info;
    size_t count;
} reply_t;

typedef struct {
    const char *name;
    uint32_t ranks;
    /* Rank r is bound to CPU (first_cpu + r) % cpus; 0 leaves all unbound. */
    uint32_t cpus, first_cpu;
    /* Rank 0's PMIX_DEVICE_ID, in the form that the library has. */
    const char *device;
    /* PMIX_JOB_NUM_APPS and PMIX_BINDTO, unless 0; the local ranks as a list, unless they rise with the ranks. */
    uint32_t apps;
    const char *binding, *local_ranks;
} job_t;

void server_start(void);
/* The library's major version. */
int server_version(void);
void server_stop(void);
void reply_free(reply_t reply);
reply_t server_prepare(const char *job, bool with_variables);
pmix_status_t server_register(job_t job);
/* The component's questions, and those that they led to, are answered once two later requests have been served. */
void server_await_answers(void);
pmix_status_t server_give(const char *job, pmix_info_t *info, size_t count);
pmix_status_t server_fork(const char *job, uint32_t rank, char ***env);
/* Lets a process of this user connect as that rank. */
pmix_status_t server_admit(const char *job, uint32_t rank);
void server_deregister(const char *job);
reply_t server_collect(void);
pmix_status_t server_deliver(pmix_info_t *info, size_t count);
/* Prepares, registers and gives the blob: all that comes before the forks. */
pmix_status_t server_launch(job_t job);
pmix_info_t bytes_info(const char *key, pmix_data_type_t type, const void *bytes, size_t size);
double seconds(void);

#endif
