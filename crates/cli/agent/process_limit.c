/* The launcher is still forking the later ranks while the first ones plan. If their planners took the last free
 * processes, its next fork would fail, and the job with it. crates/os/src/process_limit.rs has the same rule for
 * `nearnic exec`; here it must be applied before any process is started. */
#define _GNU_SOURCE
#include "process_limit.h"
#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* A rank, its planner and the planner's reader. */
enum { PROCESSES_PER_RANK = 3, MAX_LOCAL_RANKS = 65535 };

/* Reads the number in a file, after the first `mark` if one is given. Returns -1 if there is none. */
static long read_number(const char *folder, const char *name, char mark)
{
    char path[PATH_MAX], text[128] = "";
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int) sizeof path) return -1;
    FILE *file = fopen(path, "re");
    if (!file) return -1;
    const char *number = fgets(text, sizeof text, file);
    fclose(file);
    if (number && mark) number = strchr(text, mark) ? strchr(text, mark) + 1 : NULL;
    return number && isdigit((unsigned char) *number) ? atol(number) : -1;
}

/* A process's `task` folder has two links, and one more for each thread. */
static long own_users_threads(void)
{
    long threads = 0;
    uid_t user = getuid();
    DIR *processes = opendir("/proc");
    if (!processes) return 0;
    for (struct dirent *entry; (entry = readdir(processes));) {
        char path[NAME_MAX + sizeof "/task"];
        struct stat tasks;
        if (!isdigit((unsigned char) entry->d_name[0])) continue;
        snprintf(path, sizeof path, "%s/task", entry->d_name);
        if (fstatat(dirfd(processes), path, &tasks, 0) == 0 && tasks.st_uid == user) threads += tasks.st_nlink - 2;
    }
    closedir(processes);
    return threads;
}

static bool user_has_room(long needed)
{
    struct rlimit limit;
    if (getuid() == 0 || getrlimit(RLIMIT_NPROC, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return true;
    /* Counting one user's threads takes milliseconds, so the count of everyone's is tried first. */
    long all_threads = read_number("/proc", "loadavg", '/');
    if (all_threads >= 0 && (rlim_t) (all_threads + needed) <= limit.rlim_cur) return true;
    return (rlim_t) (own_users_threads() + needed) <= limit.rlim_cur;
}

/* Checks the cgroup at `path` in the hierarchy at `mount_point`, and those above it. */
static bool hierarchy_has_room(const char *mount_point, const char *path, long needed)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s", mount_point, path) >= (int) sizeof folder) return true;
    while (strlen(folder) >= strlen(mount_point)) {
        long most = read_number(folder, "pids.max", 0);
        if (most >= 0 && most - read_number(folder, "pids.current", 0) < needed) return false;
        *strrchr(folder, '/') = '\0';
    }
    return true;
}

static bool cgroups_have_room(long needed)
{
    char line[PATH_MAX];
    bool has_room = true;
    FILE *cgroups = fopen("/proc/self/cgroup", "re");
    if (!cgroups) return true;
    while (has_room && fgets(line, sizeof line, cgroups)) {
        line[strcspn(line, "\n")] = '\0';
        const char *version_1 = strstr(line, ":pids:/");
        if (version_1)
            has_room = hierarchy_has_room("/sys/fs/cgroup/pids", version_1 + strlen(":pids:"), needed);
        else if (!strncmp(line, "0::/", strlen("0::/")))
            has_room = hierarchy_has_room("/sys/fs/cgroup", line + strlen("0::"), needed);
    }
    fclose(cgroups);
    return has_room;
}

const char *limit_in_the_way(void)
{
    const char *given = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    long ranks = given ? atol(given) : 0;
    /* A launcher that gives no count is taken to fill the node. */
    if (ranks < 1 || ranks > MAX_LOCAL_RANKS) ranks = sysconf(_SC_NPROCESSORS_ONLN);
    if (!user_has_room(PROCESSES_PER_RANK * ranks)) return "ulimit -u";
    if (!cgroups_have_room(PROCESSES_PER_RANK * ranks)) return "the cgroup's pids.max";
    return NULL;
}
