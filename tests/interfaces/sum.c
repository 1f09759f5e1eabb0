/* sum [ROUNDS]: adds up 4 MiB over all ranks, checks the sum, and prints the time of a round. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 20 };

int main(int argc, char **argv)
{
    static int own[COUNT], sums[COUNT];
    int size, rounds = argc > 1 ? atoi(argv[1]) : 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    own[COUNT - 1] = 1;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int round = 0; round < rounds; round++) MPI_Allreduce(own, sums, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (sums[COUNT - 1] == size) printf("summed in %.4f s\n", (MPI_Wtime() - start) / rounds);
    return MPI_Finalize();
}
