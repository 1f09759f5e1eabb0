/* spawn HOST: the job starts one more rank on that host, and all of them add up a number. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    MPI_Comm others, all;
    MPI_Info where;
    int one = 1, sum = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&others);
    if (others == MPI_COMM_NULL) {
        MPI_Info_create(&where);
        MPI_Info_set(where, "host", argv[1]);
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, where, 0, MPI_COMM_WORLD, &others, MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(others, 0, &all);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, all);
    printf("%d ranks\n", sum);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
    return MPI_Finalize();
}
