/* client [threads|forks] NAME...: a rank that starts PMIx, and then prints those of its variables as `drive` would.
 *   threads   other threads read the environment all the while
 *   forks     a child that is forked afterwards must have the same values
 * PMIx_Init must leave it no child, and must not free the environment that it had. */
#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <pmix.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READERS = 4 };
static atomic_bool has_started;

static void *read_environment(void *misses)
{
    while (!has_started)
        if (!getenv("PMIX_RANK") || !getenv("NEARNIC_PORTS")) ++*(atomic_int *) misses;
    return NULL;
}

static void print_variables(const pmix_proc_t *self, char **names)
{
    for (; *names; names++) printf("%s %u %s=%s\n", self->nspace, self->rank, *names, getenv(*names) ?: "-");
    fflush(stdout);
}

int main(int argc, char **argv)
{
    bool has_threads = argc > 1 && !strcmp(argv[1], "threads"), forks = argc > 1 && !strcmp(argv[1], "forks");
    char **names = argv + 1 + (has_threads || forks);
    pthread_t readers[READERS];
    atomic_int misses = 0;
    const char *ports = getenv("NEARNIC_PORTS") ?: "", *copy = strdupa(ports);
    pmix_proc_t self;

    for (int i = 0; has_threads && i < READERS; i++) pthread_create(&readers[i], NULL, read_environment, &misses);
    CHECK(PMIx_Init(&self, NULL, 0) == PMIX_SUCCESS);
    has_started = true;
    for (int i = 0; has_threads && i < READERS; i++) pthread_join(readers[i], NULL);
    CHECK(misses == 0);
    CHECK(!strcmp(ports, copy));
    CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
    /* The C library must still be able to change the environment. */
    CHECK(setenv("LATER", "1", 1) == 0 && getenv("LATER") && unsetenv("LATER") == 0);

    if (!forks) {
        print_variables(&self, names);
    } else if (fork() == 0) {
        print_variables(&self, names);
        _exit(0);
    } else {
        wait(NULL);
    }
    CHECK(PMIx_Finalize(NULL, 0) == PMIX_SUCCESS);
    return checks_failed > 0;
}
