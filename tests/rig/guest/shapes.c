// shapes ROUNDS WHO:KIB:COUNT...: in each round of each shape, the ranks exchange COUNT messages of that size. WHO is
// bcast, allreduce, alltoall, workers (see workers.h), or who sends to whom, as in 0-4,1-5. After put/ or get/, those
// flows are one-sided. The first rank of each node then prints the shape, its node, the seconds, the bytes that each
// of its rails sent, and those that each received.
#define _GNU_SOURCE
#include "job.h"
#include "workers.h"

enum { RAILS = 4, MOST_RANKS = 8, MOST_FLOWS = MOST_RANKS * MOST_RANKS, MOST_KIB = 512 };

static char outgoing[MOST_RANKS * MOST_KIB << 10], incoming[MOST_RANKS * MOST_KIB << 10];

// Replaces each value by how far its counter is ahead of it.
static void read_counters(long long bytes[2 * RAILS])
{
    for (int at = 0; at < 2 * RAILS; at++) {
        const char *format =
            at < RAILS ? "/sys/class/net/rail%d/statistics/tx_bytes" : "/sys/class/net/rail%d/statistics/rx_bytes";
        bytes[at] = counter(format, at % RAILS) - bytes[at];
    }
}

// One message for each flow, all at once. Each sender has its own part of the receiver's buffer.
static void exchange_flows(int rank, const char *flows, int bytes)
{
    MPI_Request requests[MOST_FLOWS];
    int count = 0;
    for (int from, to, length; sscanf(flows, "%d-%d%n", &from, &to, &length) == 2;
         flows += length + (flows[length] == ',')) {
        if (rank == to)
            MPI_Irecv(incoming + from * bytes, bytes, MPI_CHAR, from, 0, MPI_COMM_WORLD, &requests[count++]);
        if (rank == from) MPI_Issend(outgoing, bytes, MPI_CHAR, to, 0, MPI_COMM_WORLD, &requests[count++]);
    }
    if (*flows) MPI_Abort(MPI_COMM_WORLD, 2);
    while (count) await(&requests[--count]);
}

static void put_or_get(int rank, const char *flows, int bytes, bool puts)
{
    static MPI_Win window = MPI_WIN_NULL;
    if (window == MPI_WIN_NULL) {
        MPI_Win_create(incoming, MOST_KIB << 10, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    }
    for (int from, to, length; sscanf(flows, "%d-%d%n", &from, &to, &length) == 2;
         flows += length + (flows[length] == ',')) {
        if (rank != from) continue;
        if (puts) MPI_Put(outgoing, bytes, MPI_CHAR, to, 0, bytes, MPI_CHAR, window);
        if (!puts) MPI_Get(outgoing, bytes, MPI_CHAR, to, 0, bytes, MPI_CHAR, window);
        MPI_Win_flush(to, window);
    }
}

static void exchange(const struct job *job, const char *who, int bytes, int count)
{
    while (count--) {
        if (!strcmp(who, "bcast"))
            MPI_Bcast(outgoing, bytes, MPI_CHAR, 0, MPI_COMM_WORLD);
        else if (!strcmp(who, "allreduce"))
            MPI_Allreduce(outgoing, incoming, bytes / (int) sizeof(int), MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        else if (!strcmp(who, "alltoall"))
            MPI_Alltoall(outgoing, bytes, MPI_CHAR, incoming, bytes, MPI_CHAR, MPI_COMM_WORLD);
        else if (!strcmp(who, "workers"))
            exchange_by_workers(job, bytes);
        else if (!strncmp(who, "put/", 4) || !strncmp(who, "get/", 4))
            put_or_get(job->rank, who + 4, bytes, who[0] == 'p');
        else
            exchange_flows(job->rank, who, bytes);
    }
    barrier();
}

static void measure(const struct job *job, const char *shape, int rounds)
{
    char who[4 * MOST_FLOWS + 1], node[64];
    int kib, count;
    if (sscanf(shape, "%256[^:]:%d:%d", who, &kib, &count) != 3 || kib > MOST_KIB) MPI_Abort(MPI_COMM_WORLD, 2);
    const char *local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK") ?: getenv("SLURM_LOCALID");
    bool counts = !strcmp(local_rank, "0");
    gethostname(node, sizeof node);

    // UCX connects on first use, and chooses its protocol at the first message of a size.
    exchange(job, who, sizeof(int), 2);
    exchange(job, who, kib << 10, 1);
    while (rounds--) {
        long long bytes[2 * RAILS] = {0};
        if (counts) read_counters(bytes);
        barrier();
        double start = MPI_Wtime();
        exchange(job, who, kib << 10, count);
        double seconds = MPI_Wtime() - start;
        if (counts) {
            read_counters(bytes);
            printf("%s %s %.3f", shape, node, seconds);
            for (int at = 0; at < 2 * RAILS; at++) printf(" %lld", bytes[at]);
            printf("\n");
            fflush(stdout);
        }
        barrier();
    }
}

int main(int argc, char **argv)
{
    struct job job = join(&argc, &argv);
    if (job.size > MOST_RANKS) MPI_Abort(MPI_COMM_WORLD, 2);
    // A collective polls by itself.
    between_polls = on_yield = 2000;
    for (int at = 2; at < argc; at++) measure(&job, argv[at], atoi(argv[1]));
    leave(&job);
}
