// busy [threads=N] [sleepers=N] [retired=N] [seconds=N] [name=TEXT] [hidden] [retitle] [forks] [pages=FILE] [pinned=N]:
// a rank for `nearnic watch` to look at. It spins in N threads, beside N that sleep, and N that sleep after a
// millisecond's work. `pages` reads a file whose pages the kernel keeps taking away, and `pinned` forks N workers that
// hold themselves to CPU 0. At its end it prints how many millions of rounds its threads made.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static atomic_long millions;

static void *spin(void *unused)
{
    for (;; millions++)
        for (volatile int round = 0; round < 1000000; round++) {}
    return unused;
}

static void *rest(void *unused)
{
    for (;;) pause();
    return unused;
}

static void *retire(void *unused)
{
    for (struct timespec used = {0}; used.tv_nsec < 1000000;) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return rest(unused);
}

static void *fork_often(void *unused)
{
    for (;;) {
        pid_t child = fork();
        if (child == 0) _exit(usleep(3000));
        waitpid(child, NULL, 0);
    }
    return unused;
}

static void page(const char *file)
{
    enum { LENGTH = 16 << 20 };
    char *data = mmap(NULL, LENGTH, PROT_READ, MAP_SHARED, open(file, O_RDONLY), 0);
    if (data == MAP_FAILED || madvise(data, LENGTH, MADV_RANDOM)) exit(1);
    for (;;) {
        for (int at = 0; at < LENGTH; at += 1 << 16) millions += data[at];
        madvise(data, LENGTH, MADV_PAGEOUT);
    }
}

static void fork_pinned(int count)
{
    cpu_set_t first = {0};
    CPU_SET(0, &first);
    while (count--)
        if (fork() == 0 && sched_setaffinity(0, sizeof first, &first) == 0) spin(NULL);
}

// As setproctitle does.
static void overwrite_variables(void)
{
    for (char **entry = environ; *entry; entry++) {
        char *original = *entry;
        *entry = strdup(original);
        memset(original, 0, strlen(original));
    }
}

static void start(int count, void *(*work)(void *) )
{
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    while (count--)
        if (pthread_create(&thread, &small, work, NULL)) exit(1);
}

int main(int argc, char **argv)
{
    int count;
    double seconds = 100;
    const char *file = NULL;
    for (char **word = argv + 1; word < argv + argc; word++) {
        if (sscanf(*word, "threads=%d", &count) == 1) start(count, spin);
        if (sscanf(*word, "sleepers=%d", &count) == 1) start(count, rest);
        if (sscanf(*word, "retired=%d", &count) == 1) start(count, retire);
        if (!strncmp(*word, "name=", 5)) prctl(PR_SET_NAME, *word + 5);
        if (!strcmp(*word, "hidden")) prctl(PR_SET_DUMPABLE, 0);
        if (!strcmp(*word, "retitle")) overwrite_variables();
        if (sscanf(*word, "pinned=%d", &count) == 1) fork_pinned(count);
        if (!strncmp(*word, "pages=", 6)) file = *word + 6;
        if (!strcmp(*word, "forks")) start(1, fork_often);
        sscanf(*word, "seconds=%lf", &seconds);
    }
    puts("started");
    fflush(stdout);
    if (file) page(file);
    usleep(seconds * 1e6);
    printf("%ld\n", millions);
    return 0;
}
