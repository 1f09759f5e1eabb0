// What the rig's MPI programs share: starting, waiting, counting and ending. They sleep between polls, because the
// guests have more CPUs than the host.
#pragma once
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct job {
    int rank, size;
};

static useconds_t between_polls = 10000, on_yield = 20000;

// Replaces libc's, which Open MPI calls in a tight loop while a rank waits in MPI_Init for the others.
int sched_yield(void) { return on_yield ? usleep(on_yield) : 0; }

static void await(MPI_Request *request)
{
    for (int done; MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;) usleep(between_polls);
}

static void barrier(void)
{
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    await(&request);
}

static struct job join(int *argc, char ***argv)
{
    struct job job;
    // Ranks of a job that has hung would spin on, and starve every later one.
    alarm(170);
    MPI_Init(argc, argv);
    on_yield = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    return job;
}

// A card that has left the bus has no counters, and counts as 0.
static inline long long counter(const char *format, int rail)
{
    char path[128];
    long long value = 0;
    snprintf(path, sizeof path, format, rail);
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%lld", &value) != 1) value = 0;
        fclose(file);
    }
    return value;
}

// Ends the rank. MPI_Finalize spins on every CPU, and on a busy host has been seen never to return under srun. So the
// ranks count themselves in the shared folder, keeping UCX going until all are there, and take leave only of PMIx.
static _Noreturn void leave(const struct job *job)
{
    char path[512];
    int (*finalize_pmix)(void *, size_t) = dlsym(dlopen("libpmix.so.2", RTLD_NOW), "PMIx_Finalize");
    fflush(stdout);
    snprintf(path, sizeof path, "/shared/ended/%s.%d", getenv("PMIX_NAMESPACE"), job->rank);
    mkdir(path, 0755);
    for (int rank = 0, pending; rank < job->size; rank++) {
        snprintf(path, sizeof path, "/shared/ended/%s.%d", getenv("PMIX_NAMESPACE"), rank);
        while (access(path, F_OK)) {
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &pending, MPI_STATUS_IGNORE);
            usleep(20000);
        }
    }
    _exit(finalize_pmix(NULL, 0) != 0);
}
