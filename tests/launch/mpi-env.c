/* mpi-env NAME...: prints a rank's number and those variables, "-" for the unset, as they are after MPI_Init. For
 * DISTANCE_LAT it prints what the UCX in this process has made of that option. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *ucx_option(const char *name)
{
    static char value[256];
    void *ucx = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD);
    char (*get)(const char *, char *, size_t) = ucx ? dlsym(ucx, "ucs_global_opts_get_value") : NULL;
    return get && get(name, value, sizeof value) == 0 ? value : NULL;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("%d", rank);
    for (int at = 1; at < argc; at++) {
        const char *value = strcmp(argv[at], "DISTANCE_LAT") ? getenv(argv[at]) : ucx_option(argv[at]);
        printf(" %s", value ?: "-");
    }
    printf("\n");
    return MPI_Finalize();
}
