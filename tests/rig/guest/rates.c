// rates ROUNDS KIB COUNT [KIB COUNT]...: in each round of each size, every rank of the job's first half sends COUNT
// checked messages to its peer, all at once. Rank 0 prints the size and the job's throughput in Mbit/s.
#include "job.h"

int main(int argc, char **argv)
{
    struct job job = join(&argc, &argv);
    connect_pairs(&job);
    between_polls = 2000;
    for (int at = 2; at + 1 < argc; at += 2) {
        int kib = atoi(argv[at]), count = atoi(argv[at + 1]);
        // The first message of a size makes UCX choose its protocol and register memory.
        transfer(&job, job.first_half, kib << 10, 1);
        for (int round = 0; round < atoi(argv[1]); round++) {
            barrier();
            double start = MPI_Wtime();
            transfer(&job, job.first_half, kib << 10, count);
            barrier();
            double megabits = 8e-6 * (kib << 10) * count * (job.size / 2);
            if (job.rank == 0) printf("%d %.2f\n", kib, megabits / (MPI_Wtime() - start));
        }
    }
    leave(&job);
}
