// turns KIB: the ranks of the job's first half pair with those of its second. Each rank in turn sends one checked
// message while all others wait, and prints its number and the ways by which its node sent a tenth of it or more:
// rxeN for RDMA, railN for TCP on that card, or "elsewhere".
#include "job.h"

enum { RAILS = 4, RDMA_MTU = 4096 };
enum { BYTES, RDMA_PACKETS, COUNTERS };

// A card that has left the bus has no counters, and counts as 0.
static long long counter(const char *format, int rail)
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

// Replaces each value by how far its counter is ahead of it.
static void read_counters(long long values[RAILS][COUNTERS])
{
    // The kernel answers from a cache for 10 ms after a reading.
    usleep(50000);
    for (int rail = 0; rail < RAILS; rail++) {
        values[rail][BYTES] = counter("/sys/class/net/rail%d/statistics/tx_bytes", rail) - values[rail][BYTES];
        values[rail][RDMA_PACKETS] =
            counter("/sys/class/infiniband/rxe%d/ports/1/hw_counters/sent_pkts", rail) - values[rail][RDMA_PACKETS];
    }
}

int main(int argc, char **argv)
{
    struct job job = join(&argc, &argv);
    int bytes = atoi(argv[1]) << 10;
    long long sent[RAILS][COUNTERS] = {0};
    connect_pairs(&job);
    for (int turn = 0; turn < job.size; turn++) {
        if (turn == job.rank) read_counters(sent);
        if (turn == job.rank || turn == job.peer) transfer(&job, turn == job.rank, bytes, 1);
        if (turn == job.rank) read_counters(sent);
        barrier();
    }

    char ways[64] = "";
    for (int rail = 0; rail < RAILS; rail++) {
        if (sent[rail][BYTES] < bytes / 10) continue;
        bool by_rdma = sent[rail][RDMA_PACKETS] * RDMA_MTU >= sent[rail][BYTES] / 2;
        sprintf(ways + strlen(ways), ",%s%d", by_rdma ? "rxe" : "rail", rail);
    }
    printf("%d %s\n", job.rank, *ways ? ways + 1 : "elsewhere");
    leave(&job);
}
