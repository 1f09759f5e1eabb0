// Prints what a rank finds from inside: its number, its GPU list, its ports, how many threads OpenMP really starts and
// the CPUs that they have together, and any memory policy, with the NUMA node that a fresh page lands on.
#define _GNU_SOURCE
#include <linux/mempolicy.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *variable(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }

// The guests have four CPUs and two NUMA nodes, so a set is written as its digits.
static void print_set(const char *label, unsigned long set)
{
    printf("%s", label);
    for (int member = 0; member < 10; member++)
        if (set >> member & 1) printf("%d", member);
}

int main(void)
{
    int threads = 0, policy, page_node;
    unsigned long cpus = 0, nodes = 0;
#pragma omp parallel reduction(+ : threads) reduction(| : cpus)
    {
        cpu_set_t mask;
        if (sched_getaffinity(0, sizeof mask, &mask)) abort();
        for (int cpu = 0; cpu < 10; cpu++) cpus |= (unsigned long) !!CPU_ISSET(cpu, &mask) << cpu;
        threads++;
    }
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (syscall(SYS_get_mempolicy, &policy, &nodes, 8 * sizeof nodes, NULL, 0) ||
        syscall(SYS_get_mempolicy, &page_node, NULL, 0, page, MPOL_F_NODE | MPOL_F_ADDR))
        abort();

    printf("%s gpus=%s ports=%s", variable("PMIX_RANK", variable("PMI_RANK", variable("SLURM_PROCID", "-"))),
           variable("ROCR_VISIBLE_DEVICES", "-"), variable("NEARNIC_PORTS", "-"));
    print_set(" cpus=", cpus);
    printf(" threads=%d", threads);
    if (nodes) {
        print_set(policy == MPOL_BIND ? " bind=" : policy == MPOL_INTERLEAVE ? " interleave=" : " prefer=", nodes);
        printf(" page=%d", page_node);
    }
    printf("\n");
    return 0;
}
