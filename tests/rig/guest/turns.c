// turns KIB [MESSAGE_KIB...]: the ranks of the job's first half pair with those of its second. Each rank in turn sends
// KIB in checked messages while all others wait, and prints its number and the ways by which its node sent a tenth of
// that or more: rxeN for RDMA, railN for TCP on that card, or "elsewhere". With several sizes of message, a slash
// separates their ways. With none, there is one message.
#include "job.h"

enum { RAILS = 4, RDMA_MTU = 4096, MOST_MESSAGES = 64 };
enum { BYTES, RDMA_PACKETS, COUNTERS };

// Replaces each value by how far its counter is ahead of it.
static void read_counters(long long values[RAILS][COUNTERS])
{
    // The kernel answers from a cache for 10 ms after a reading.
    usleep(20000);
    for (int rail = 0; rail < RAILS; rail++) {
        values[rail][BYTES] = counter("/sys/class/net/rail%d/statistics/tx_bytes", rail) - values[rail][BYTES];
        values[rail][RDMA_PACKETS] =
            counter("/sys/class/infiniband/rxe%d/ports/1/hw_counters/sent_pkts", rail) - values[rail][RDMA_PACKETS];
    }
}

// Rank i of the first half pairs with rank i of the second, or with the one that PAIR_SHIFT places further on.
static int peer_of(const struct job *job)
{
    int half = job->size / 2, shift = getenv("PAIR_SHIFT") ? atoi(getenv("PAIR_SHIFT")) : 0;
    return job->rank < half ? half + (job->rank + shift) % half : (job->rank - shift) % half;
}

// Sends or receives COUNT messages at once. Wrong data aborts the job.
static void transfer(int peer, bool sends, int bytes, int count)
{
    MPI_Request requests[MOST_MESSAGES];
    char *data = malloc(bytes * count);
    if (count > MOST_MESSAGES) MPI_Abort(MPI_COMM_WORLD, 2);
    memset(data, sends, bytes * count);
    for (int at = 0; at < count; at++) {
        if (sends)
            MPI_Issend(data + at * bytes, bytes, MPI_CHAR, peer, 0, MPI_COMM_WORLD, &requests[at]);
        else
            MPI_Irecv(data + at * bytes, bytes, MPI_CHAR, peer, 0, MPI_COMM_WORLD, &requests[at]);
    }
    for (int at = 0; at < count; at++) await(&requests[at]);
    for (int at = 0; at < bytes * count; at += 1024)
        if (data[at] != true) MPI_Abort(MPI_COMM_WORLD, 3);
    free(data);
}

static void take_turns(const struct job *job, int kib, int message_kib, char *ways)
{
    long long sent[RAILS][COUNTERS] = {0};
    int peer = peer_of(job);
    for (int turn = 0; turn < job->size; turn++) {
        if (turn == job->rank) read_counters(sent);
        if (turn == job->rank || turn == peer) transfer(peer, turn == job->rank, message_kib << 10, kib / message_kib);
        if (turn == job->rank) read_counters(sent);
        barrier();
    }
    const char *separator = "";
    for (int rail = 0; rail < RAILS; rail++) {
        if (sent[rail][BYTES] < (kib << 10) / 10) continue;
        bool by_rdma = sent[rail][RDMA_PACKETS] * RDMA_MTU >= sent[rail][BYTES] / 2;
        sprintf(strchr(ways, 0), "%s%s%d", separator, by_rdma ? "rxe" : "rail", rail);
        separator = ",";
    }
    if (!*separator) strcat(ways, "elsewhere");
}

int main(int argc, char **argv)
{
    struct job job = join(&argc, &argv);
    // UCX connects on first use, and sends by a slower way until it has.
    for (int round = 0; round < 4; round++) transfer(peer_of(&job), (job.rank < job.size / 2) == round % 2, 1, 1);
    barrier();

    char ways[256] = "";
    for (int at = argc > 2 ? 2 : 1; at < argc; at++) {
        if (*ways) strcat(ways, "/");
        take_turns(&job, atoi(argv[1]), atoi(argv[at]), ways);
    }
    printf("%d %s\n", job.rank, ways);
    leave(&job);
}
