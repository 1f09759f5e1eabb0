/* Prints the CPUs of each thread in a team of libgomp's. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>

int main(void)
{
#pragma omp parallel
#pragma omp critical
    {
        cpu_set_t cpus;
        const char *before = "cpus=";
        if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
            for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
                if (CPU_ISSET(cpu, &cpus)) printf("%s%d", before, cpu), before = ",";
        puts("");
    }
    return 0;
}
