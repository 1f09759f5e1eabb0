/* The smallest PMIx server that uses nearnic: it forwards a variable, forks a rank and reads the inventory.
 * docs/embedding.md builds and runs it. */
#include <nearnic.h>
#include <pmix.h>
#include <pmix_server.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

static const pmix_proc_t rank = {"example", 0};
/* PMIx answers on a thread of its own. */
static sem_t done;
static pmix_info_t *answer;
static size_t answer_size;

static void check(pmix_status_t status, const char *step)
{
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED) return;
    fprintf(stderr, "%s: %s\n", step, PMIx_Error_string(status));
    exit(1);
}

static void keep_answer(pmix_status_t status, pmix_info_t *info, size_t size)
{
    check(status, "answering");
    answer = calloc(size + 1, sizeof *answer);
    answer_size = size;
    for (size_t i = 0; i < size; i++) PMIx_Info_xfer(&answer[i], &info[i]);
    sem_post(&done);
}

static void on_setup(pmix_status_t status, pmix_info_t *info, size_t size, void *ours, pmix_op_cbfunc_t release,
                     void *theirs)
{
    (void) ours;
    keep_answer(status, info, size);
    if (release) release(PMIX_SUCCESS, theirs);
}

static void on_inventory(pmix_status_t status, pmix_info_t *info, size_t size, void *ours,
                         pmix_release_cbfunc_t release, void *theirs)
{
    (void) ours;
    keep_answer(status, info, size);
    if (release) release(theirs);
}

static void on_done(pmix_status_t status, void *step)
{
    check(status, step);
    sem_post(&done);
}

/* Waits for a call that PMIx has not finished at once. */
static void finish(pmix_status_t started, const char *step)
{
    check(started, step);
    if (started == PMIX_SUCCESS) sem_wait(&done);
}

int main(void)
{
    static pmix_server_module_t no_callbacks;
    sem_init(&done, 0, 0);
    check(PMIx_server_init(&no_callbacks, NULL, 0), "starting the server");

    /* On the launch node: allocate packs this process's UCX_* and NCCL_* variables into a blob. */
    pmix_info_t wish;
    PMIx_Info_load(&wish, PMIX_SETUP_APP_ENVARS, &(bool) {true}, PMIX_BOOL);
    finish(PMIx_server_setup_application(rank.nspace, &wish, 1, on_setup, NULL), "packing the variables");

    /* On each node: describe the job, and hand over the blob. */
    pmix_info_t job[2];
    PMIx_Info_load(&job[0], PMIX_JOB_SIZE, &(uint32_t) {1}, PMIX_UINT32);
    PMIx_Info_load(&job[1], PMIX_LOCAL_PEERS, "0", PMIX_STRING);
    finish(PMIx_server_register_nspace(rank.nspace, 1, job, 2, on_done, "registering"), "registering");
    finish(PMIx_server_setup_local_support(rank.nspace, answer, answer_size, on_done, "unpacking"), "unpacking");

    finish(PMIx_server_collect_inventory(NULL, 0, on_inventory, NULL), "collecting the inventory");
    for (size_t i = 0; i < answer_size; i++) {
        const pmix_byte_object_t *record = &answer[i].value.data.bo;
        if (PMIX_CHECK_KEY(&answer[i], NEARNIC_INVENTORY_KEY)) printf("%.*s\n", (int) record->size, record->bytes);
    }
    fflush(stdout);

    /* For each rank: setup_fork adds its variables. */
    char **env = NULL, *command[] = {"printenv", "UCX_TLS", "NEARNIC_PORTS", NULL};
    pid_t child;
    int status = 1;
    check(PMIx_server_setup_fork(&rank, &env), "preparing the rank");
    if (posix_spawnp(&child, command[0], NULL, NULL, command, env) == 0) waitpid(child, &status, 0);

    check(PMIx_server_finalize(), "stopping the server");
    return status != 0;
}
