/* in-rank LIBRARY: a rank that loads nearnic and lets it correct its variables, as PMIx_Init would. Prints the
 * microseconds of CPU time that each took. */
#include "nearnic.h"

#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
    double start = microseconds();
    void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
    const nearnic_module_t *module = library ? dlsym(library, "nearnic_module") : NULL;
    if (!module || !getenv("NEARNIC_NODE")) return 1;
    double loaded = microseconds();
    module->correct_rank();
    printf("%.0f %.0f %s\n", loaded - start, microseconds() - loaded, getenv("NEARNIC_PORTS"));
}
