/* Prints what a rank really has: its number, CPUs and memory policy from the kernel, the size of an OpenMP team from
 * libgomp, and then the variables that are named as arguments, "-" for the unset. */
#define _GNU_SOURCE
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The second word of the first line of a file that starts with `start`. */
static void print_word(const char *path, const char *start)
{
    char line[4096], word[4096] = "?";
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, start, strlen(start)) == 0 && sscanf(line, "%*s %4095s", word) == 1) break;
    printf(" %s", word);
    if (file) fclose(file);
}

int main(int argc, char **argv)
{
    const char *ranks[] = {"RANK", "MPI_LOCALRANKID", "PALS_RANKID", "FLUX_TASK_RANK", "PMIX_RANK", "SLURM_PROCID"};
    const char *rank = NULL;
    for (size_t i = 0; !rank && i < sizeof ranks / sizeof *ranks; i++) rank = getenv(ranks[i]);
    printf("%s", rank ? rank : "-");
    print_word("/proc/self/status", "Cpus_allowed_list:");
    print_word("/proc/self/numa_maps", "");
    printf(" %d", omp_get_max_threads());
    for (int i = 1; i < argc; i++) printf(" %s", getenv(argv[i]) ? getenv(argv[i]) : "-");
    puts("");
    return 0;
}
