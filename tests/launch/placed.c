/* Prints what a rank really has: its number, CPUs and memory policy from the kernel, the size of an OpenMP team from
 * libgomp, and then the variables that are named as arguments, "-" for the unset. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char cpus[4096] = "?", policy[4096] = "?";

/* Keeps the second word of the first line of a file that starts with `start`. */
static void read_word(const char *path, const char *start, char *word)
{
    char line[4096];
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, start, strlen(start)) == 0 && sscanf(line, "%*s %4095s", word) == 1) break;
    if (file) fclose(file);
}

static void read_binding(void)
{
    read_word("/proc/self/status", "Cpus_allowed_list:", cpus);
    read_word("/proc/self/numa_maps", "", policy);
}

/* Before libgomp is loaded, which may hold this thread to its first place. */
__attribute__((section(".preinit_array"), used)) static void (*const first)(void) = read_binding;

int main(int argc, char **argv)
{
    const char *ranks[] = {"RANK", "MPI_LOCALRANKID", "PALS_RANKID", "FLUX_TASK_RANK", "PMIX_RANK", "SLURM_PROCID"};
    const char *rank = NULL;
    for (size_t i = 0; !rank && i < sizeof ranks / sizeof *ranks; i++) rank = getenv(ranks[i]);
    printf("%s %s %s %d", rank ? rank : "-", cpus, policy, omp_get_max_threads());
    for (int i = 1; i < argc; i++) printf(" %s", getenv(argv[i]) ? getenv(argv[i]) : "-");
    puts("");
    return 0;
}
