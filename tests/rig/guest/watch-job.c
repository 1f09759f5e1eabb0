// watch-job [threads=N] [mib=N] [gpu] [quiet]: an MPI job for `nearnic watch` to look at. Each rank on n1
// keeps N threads busy, holds N MiB, and sends 4 KiB messages, or if quiet a few bytes, to its peer on n2 until
// /run/watched/stop exists.
//
// The stand-in GPUs have no driver, so a rank itself writes the queue that KFD would list for its first.
#include "job.h"
#include <pthread.h>

static void *spin(void *unused)
{
    for (;;) {}
    return unused;
}

static void take_gpu(void)
{
    const char *list = getenv("ROCR_VISIBLE_DEVICES") ? getenv("ROCR_VISIBLE_DEVICES") : "0,1,2,3";
    const char *folders[] = {"", "/queues", "/queues/0"};
    char path[128];
    for (int level = 0; level < 3; level++) {
        snprintf(path, sizeof path, "/run/driver/sys/class/kfd/kfd/proc/%d%s", getpid(), folders[level]);
        mkdir(path, 0755);
    }
    FILE *file = fopen(strcat(path, "/gpuid"), "w");
    if (!file || fprintf(file, "100%c", list[0]) < 0 || fclose(file)) MPI_Abort(MPI_COMM_WORLD, 4);
}

// The first byte of each round of messages says whether another follows.
static bool exchange(const struct job *job, int bytes)
{
    static char data[8][4096];
    MPI_Request requests[8];
    int peer = (job->rank + job->size / 2) % job->size, count = bytes > 1 ? 8 : 1;
    data[0][0] = access("/run/watched/stop", F_OK) != 0;
    for (int at = 0; at < count; at++) {
        if (job->rank < peer)
            MPI_Issend(data[at], bytes, MPI_CHAR, peer, 0, MPI_COMM_WORLD, requests + at);
        else
            MPI_Irecv(data[at], bytes, MPI_CHAR, peer, 0, MPI_COMM_WORLD, requests + at);
    }
    for (int at = 0; at < count; at++) await(requests + at);
    return data[0][0];
}

int main(int argc, char **argv)
{
    struct job job = join(&argc, &argv);
    int bytes = 4096;
    char ready[64];
    // UCX connects on first use.
    for (int message = 0; message < 4; message++) exchange(&job, 1);
    for (char **word = argv + 1; *word; word++) {
        int count;
        pthread_t thread;
        if (!strcmp(*word, "gpu")) take_gpu();
        if (!strcmp(*word, "quiet")) bytes = 1;
        if (job.rank >= job.size / 2) continue;
        if (sscanf(*word, "threads=%d", &count) == 1)
            while (count--) pthread_create(&thread, NULL, spin, NULL);
        if (sscanf(*word, "mib=%d", &count) == 1)
            for (volatile char *byte = malloc(count << 20), *end = byte + (count << 20); byte < end; byte += 4096)
                *byte = 1;
    }
    barrier();
    snprintf(ready, sizeof ready, "/run/watched/ready.%d", job.rank);
    mkdir(ready, 0755);
    between_polls = bytes > 1 ? 2000 : 100000;
    while (exchange(&job, bytes)) {}
    leave(&job);
}
