/* nearnic-agent PROGRAM [ARGUMENT]...: the exec agent for Open MPI and PRRTE. It binds a rank and runs its program.
 *
 * It is linked statically, since it starts with the job's LD_PRELOAD and LD_LIBRARY_PATH, which are meant for the
 * program. The component leaves the binding in a variable. Where there is no component, the `nearnic` beside this file
 * plans in a child process. Whatever fails, the program runs, with the signals and descriptors that we were given. */
#define _GNU_SOURCE
#include "process_limit.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MASK_BITS = 32768, WORD_BITS = 8 * sizeof(long), PREFERRED_MANY = 5, MAX_PLAN_BYTES = 8 << 20 };

typedef struct {
    unsigned long words[MASK_BITS / WORD_BITS];
    int count;
    /* For messages. */
    const char *text;
    int length;
} mask_t;

/* The signals that our own messages and child can cause. */
static const int caused[] = {SIGPIPE, SIGXFSZ, SIGTTOU, SIGCHLD};
static sigset_t mask_before, pending_before;

static void hold_signals(void)
{
    sigset_t held;
    sigemptyset(&held);
    for (size_t i = 0; i < sizeof caused / sizeof *caused; i++) sigaddset(&held, caused[i]);
    sigprocmask(SIG_BLOCK, &held, &mask_before);
    sigpending(&pending_before);
}

static void release_signals(pid_t child)
{
    for (size_t i = 0; i < sizeof caused / sizeof *caused; i++) {
        sigset_t only;
        siginfo_t info;
        sigemptyset(&only);
        sigaddset(&only, caused[i]);
        if (sigismember(&pending_before, caused[i]) || sigtimedwait(&only, &info, &(struct timespec) {0}) < 0) continue;
        if (info.si_pid != getpid() && info.si_pid != child) kill(getpid(), caused[i]);
    }
    sigprocmask(SIG_SETMASK, &mask_before, NULL);
}

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...)
{
    char message[512], host[HOST_NAME_MAX + 1] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *at = message; *at; at++)
        if ((unsigned char) *at < ' ' || *at == 0x7f) *at = '?';
    gethostname(host, sizeof host - 1);
    if (poll(&(struct pollfd) {STDERR_FILENO, POLLOUT, 0}, 1, 1000))
        dprintf(STDERR_FILENO, "nearnic: %s: %s\n", host, message);
}

/* Reads `name` and a list such as 0-3,8 at *text, if they are there. */
static bool read_list(const char **text, const char *name, mask_t *mask)
{
    if (strncmp(*text, name, strlen(name))) return false;
    char *end = (char *) (mask->text = *text + strlen(name));
    do {
        if (*end < '0' || *end > '9') return false;
        unsigned long first = strtoul(end, &end, 10), last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        if (first > last || last >= MASK_BITS) return false;
        for (; first <= last; first++, mask->count++) mask->words[first / WORD_BITS] |= 1UL << first % WORD_BITS;
    } while (*end == ',' && end++);
    mask->length = end - mask->text;
    *text = end;
    return true;
}

static bool set_policy(int mode, const mask_t *nodes)
{
    return syscall(SYS_set_mempolicy, mode, nodes ? nodes->words : NULL, nodes ? MASK_BITS : 0) == 0;
}

/* As in crates/os/src/binding.rs. */
static bool set_memory(const mask_t *nodes, bool is_strict)
{
    if (is_strict || nodes->count == 1) return set_policy(is_strict ? MPOL_BIND : MPOL_PREFERRED, nodes);
    return set_policy(PREFERRED_MANY, nodes) || (set_policy(MPOL_BIND, nodes) && set_policy(MPOL_DEFAULT, NULL));
}

/* Applies `1;cpus=0-3,8;prefer=0`, or `bind=0` for strict memory, and records it for `verify`. */
static void apply_binding(const char *binding)
{
    static mask_t cpus, nodes;
    const char *rest = binding + (*binding == '1');
    read_list(&rest, ";cpus=", &cpus);
    bool is_strict = read_list(&rest, ";bind=", &nodes);
    if (!is_strict) read_list(&rest, ";prefer=", &nodes);
    if (*binding != '1' || *rest) {
        say("\"%.200s\" is no binding of version 1; this rank is not bound", binding);
        return;
    }
    if (cpus.count && syscall(SYS_sched_setaffinity, 0, sizeof cpus.words, cpus.words) != 0)
        say("the kernel refuses cores %.*s: %s", cpus.length, cpus.text, strerror(errno));
    if (nodes.count && !set_memory(&nodes, is_strict))
        say("the kernel refuses the memory of NUMA nodes %.*s: %s", nodes.length, nodes.text, strerror(errno));
    setenv("NEARNIC_BOUND", binding, 1);
}

static bool component_has_planned(void)
{
    const char *job = getenv("PMIX_NAMESPACE"), *placed = getenv("NEARNIC_PLACED");
    return job && placed && strcspn(placed, ";") == strlen(job) && !strncmp(placed, job, strlen(job));
}

/* The nearnic beside this program, or "" if /proc does not say where that is. */
static char *planner_path(void)
{
    static char path[PATH_MAX + sizeof "nearnic"];
    if (!*path && readlink("/proc/self/exe", path, PATH_MAX - 1) > 0) strcpy(strrchr(path, '/') + 1, "nearnic");
    return path;
}

/* A user's own copy of the agent has a link to nearnic beside it, and stays when nearnic is removed. */
static bool has_outlived_nearnic(void)
{
    struct stat about;
    return lstat(planner_path(), &about) == 0 && stat(planner_path(), &about) != 0 && errno == ENOENT;
}

/* In the child. The loader's variables go as arguments, so that nearnic knows of them and its loader does not. */
static void run_planner(int output)
{
    char *path = planner_path();
    size_t count = 0, hidden = 2, kept = 0;
    while (environ[count]) count++;
    char **words = calloc(count + 3, sizeof *words);
    if (!words) return;
    words[0] = path, words[1] = "internal-plan-1";
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], "LD_", 3))
            environ[kept++] = environ[i];
        else
            words[hidden++] = environ[i];
    environ[kept] = NULL;
    if (dup2(output, STDOUT_FILENO) >= 0 && fcntl(STDOUT_FILENO, F_SETFD, 0) == 0) execv(path, words);
}

/* Returns what came through the pipe, if it was whole: entries that each end with a NUL, the last of them empty. */
static char *read_plan(int pipe)
{
    static char plan[MAX_PLAN_BYTES];
    const char *limit = getenv("NEARNIC_READING_LIMIT");
    /* The planner keeps to the limit by itself, once it has been loaded. */
    long seconds = limit ? atol(limit) : 0, patience = 1000 * (5 + (seconds >= 1 && seconds <= 3600 ? seconds : 2));
    size_t size = 0;
    while (size == 0 || plan[size - 1] || (size > 1 && plan[size - 2])) {
        if (poll(&(struct pollfd) {pipe, POLLIN, 0}, 1, patience) <= 0) return NULL;
        ssize_t more = read(pipe, plan + size, sizeof plan - size);
        if (more <= 0) return NULL;
        size += more;
    }
    return plan;
}

/* Sets the variables that the component would have set, and returns the child that planned them. */
static pid_t plan_alone(void)
{
    int ends[2];
    char *plan = NULL;
    pid_t child = -1;
    unsetenv("NEARNIC_BINDING");
    if (has_outlived_nearnic()) return child;
    const char *limit = limit_in_the_way();
    if (limit) {
        say("%s leaves too few processes to read the node; no card is chosen for this rank", limit);
        return child;
    }
    if (pipe2(ends, O_CLOEXEC) == 0) {
        if ((child = fork()) == 0) {
            run_planner(ends[1]);
            _exit(127);
        }
        close(ends[1]);
        plan = read_plan(ends[0]);
        bool has_ended = plan || poll(&(struct pollfd) {ends[0], POLLIN, 0}, 1, 0) > 0;
        if (child > 0 && !has_ended) {
            kill(child, SIGKILL);
            has_ended = poll(&(struct pollfd) {ends[0], POLLIN, 0}, 1, 300) > 0;
        }
        if (child > 0 && has_ended) waitpid(child, NULL, 0);
        close(ends[0]);
    }
    if (!plan) say("the nearnic beside nearnic-agent gave no plan; no card is chosen for this rank");
    for (char *entry = plan; entry && *entry; entry += strlen(entry) + 1)
        if (strchr(entry, '='))
            putenv(entry);
        else
            unsetenv(entry);
    return child;
}

/* Returns the first regular file called `name` that allows `mode`, in a list of folders such as PATH. */
static const char *find_in(const char *folders, const char *name, int mode)
{
    static char path[PATH_MAX];
    while (folders) {
        struct stat about;
        int length = strcspn(folders, ":");
        /* An empty entry is the working folder. */
        snprintf(path, sizeof path, "%.*s/%s", length ? length : 1, length ? folders : ".", name);
        if (access(path, mode) == 0 && stat(path, &about) == 0 && S_ISREG(about.st_mode)) return path;
        folders = folders[length] ? folders + length + 1 : NULL;
    }
    return NULL;
}

/* Open MPI and prterun give their agent the name as it was typed. They look for a bare one in the folders of `--path`,
 * then on PATH, and then in the working folder. */
static const char *find_program(const char *name)
{
    if (!getenv("PMIX_RANK") || strchr(name, '/')) return name;
    const char *path = find_in(getenv("OMPI_exec_path"), name, X_OK);
    if (!path) path = find_in(getenv("PATH"), name, X_OK);
    if (!path) path = find_in("", name, X_OK);
    return path ? path : name;
}

/* Returns the status with which a shell would end: 127 for a program that is missing, and 126 for any other. */
static int failure_status(const char *name, int cause)
{
    /* The search also gives EACCES for a folder on PATH that is closed to this user. */
    if (cause == EACCES && !strchr(name, '/') && !find_in(getenv("PATH"), name, F_OK)) return 127;
    return cause == ENOENT || cause == ENOTDIR ? 127 : 126;
}

int main(int count, char **words)
{
    char **command = words + 1 + (count > 1 && !strcmp(words[1], "--"));
    if (count < 2 || !*command || !strcmp(words[1], "--help")) {
        fputs("usage: nearnic-agent PROGRAM [ARGUMENT]...\nThe exec agent for Open MPI and PRRTE; `nearnic doctor` "
              "prints the line that enables it.\n",
              stderr);
        return 2;
    }
    hold_signals();
    bool is_planned = component_has_planned();
    pid_t child = is_planned ? 0 : plan_alone();
    const char *binding = getenv("NEARNIC_BINDING");
    /* An empty record tells `verify` that the launcher's binding was meant to stay. */
    if (binding || (is_planned && getenv("NEARNIC_WROTE"))) apply_binding(binding ? binding : "1");
    unsetenv("NEARNIC_BINDING");
    unsetenv("NEARNIC_PLACED");
    release_signals(child);
    execvp(find_program(*command), command);
    int cause = errno;
    say("cannot run \"%s\": %s", *command, strerror(cause));
    return failure_status(*command, cause);
}
