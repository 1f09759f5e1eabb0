// What the rig's MPI programs share: pairing ranks, and moving checked messages. They sleep between polls, because the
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
    int rank, size, peer;
    bool first_half;
};

static bool has_joined;
static useconds_t between_polls = 10000;

// Replaces libc's, which Open MPI calls in a tight loop while a rank waits in MPI_Init for the others.
int sched_yield(void) { return has_joined ? 0 : usleep(20000); }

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

// Rank i of the first half pairs with rank i of the second, or with the one that PAIR_SHIFT places further on.
static struct job join(int *argc, char ***argv)
{
    struct job job;
    // Ranks of a job that has hung would spin on, and starve every later one.
    alarm(170);
    MPI_Init(argc, argv);
    has_joined = true;
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    int half = job.size / 2, shift = getenv("PAIR_SHIFT") ? atoi(getenv("PAIR_SHIFT")) : 0;
    job.first_half = job.rank < half;
    job.peer = job.first_half ? half + (job.rank + shift) % half : (job.rank - shift) % half;
    return job;
}

// Sends or receives COUNT messages, each only once the one before has been matched. Wrong data aborts the job.
static void transfer(const struct job *job, bool sends, int bytes, int count)
{
    char *data = malloc(bytes);
    for (int message = 0; message < count; message++) {
        MPI_Request request;
        char mark = (char) (message + 1);
        memset(data, sends ? mark : ~mark, bytes);
        if (sends)
            MPI_Issend(data, bytes, MPI_CHAR, job->peer, 0, MPI_COMM_WORLD, &request);
        else
            MPI_Irecv(data, bytes, MPI_CHAR, job->peer, 0, MPI_COMM_WORLD, &request);
        await(&request);
        for (int at = 0; at < bytes; at += 1024)
            if (data[at] != mark) MPI_Abort(MPI_COMM_WORLD, 3);
    }
    free(data);
}

// UCX connects on first use, and sends by a slower way until it has.
static void connect_pairs(const struct job *job)
{
    transfer(job, job->first_half, 1, 2);
    transfer(job, !job->first_half, 1, 2);
    barrier();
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
