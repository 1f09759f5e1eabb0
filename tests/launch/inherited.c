/* What a process inherits, besides its environment.
 *   inherited                       prints its signals, descriptors and children
 *   inherited signals               sends each signal that can be caught to its parent, and prints those that come back
 *   inherited STEP... -- COMMAND    runs COMMAND after these steps:
 *     ignore=N, block=N, raise=N    with signal N
 *     close=N                       with descriptor N
 *     reaper                        orphans become its children, as they do of a container's first process
 *     broken, full                  stderr is a pipe that nobody will read: closed, or open and full */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static int report(void)
{
    sigset_t blocked, pending;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    sigpending(&pending);
    printf("%s", getenv("NEARNIC_PORTS") ? "placed" : "unplaced");
    for (int number = 1; number <= SIGRTMAX; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN) printf(" ignored=%d", number);
        if (sigismember(&blocked, number) == 1) printf(" blocked=%d", number);
        if (sigismember(&pending, number) == 1) printf(" pending=%d", number);
    }
    for (int descriptor = 0; descriptor < 256; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0) printf(" open=%d", descriptor);
    puts(waitpid(-1, NULL, WNOHANG | __WALL) < 0 ? " childless" : " with a child");
    return 0;
}

static int echo_signals(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    int sent = 0, returned = 0;
    for (int number = 1; number <= SIGRTMAX; number++) {
        siginfo_t info;
        if (number == SIGKILL || number == SIGSTOP || (number > SIGSYS && number < SIGRTMIN)) continue;
        sent++;
        sigqueue(getppid(), number, (union sigval) {.sival_int = 1000 + number});
        returned += sigtimedwait(&all, &info, &(struct timespec) {5, 0}) == number && info.si_int == 1000 + number;
    }
    printf("%d of %d\n", returned, sent);
    return 0;
}

static void pipe_stderr(int is_full)
{
    int ends[2];
    if (pipe2(ends, O_NONBLOCK) != 0 || dup2(ends[1], STDERR_FILENO) < 0) err(2, "pipe");
    close(ends[1]);
    while (is_full && write(STDERR_FILENO, "x", 1) == 1) continue;
    fcntl(STDERR_FILENO, F_SETFL, 0);
    if (!is_full) close(ends[0]);
}

int main(int count, char **words)
{
    if (count == 1) return report();
    if (!strcmp(words[1], "signals")) return echo_signals();
    while (*++words && strcmp(*words, "--")) {
        int number;
        if (sscanf(*words, "ignore=%d", &number) == 1)
            signal(number, SIG_IGN);
        else if (sscanf(*words, "block=%d", &number) == 1) {
            sigset_t only;
            sigemptyset(&only);
            sigaddset(&only, number);
            sigprocmask(SIG_BLOCK, &only, NULL);
        } else if (sscanf(*words, "raise=%d", &number) == 1)
            kill(getpid(), number);
        else if (sscanf(*words, "close=%d", &number) == 1)
            close(number);
        else if (!strcmp(*words, "reaper"))
            prctl(PR_SET_CHILD_SUBREAPER, 1);
        else if (!strcmp(*words, "broken") || !strcmp(*words, "full"))
            pipe_stderr(**words == 'f');
        else
            errx(2, "unknown step %s", *words);
    }
    if (!*words) errx(2, "no command");
    execvp(words[1], words + 1);
    err(127, "%s", words[1]);
}
