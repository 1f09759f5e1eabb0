/* A PMIx server that does what its arguments say, in order, and prints "JOB RANK NAME=VALUE" for what each rank has
 * beside PMIx's own variables.
 *   ranks=N cpus=N apps=N bindto=POLICY local=R,R,...   describe the jobs that follow, as job_t does
 *   NAME=VALUE                                           gives their ranks a variable; for rank R only, R:NAME=VALUE
 *   clear                                                takes those variables away
 *   between:COMMAND                                      runs that after the first fork of each
 *   run:COMMAND                                          runs that as each rank, and prints no variables
 *   job:NAME, end:NAME                                   launch a job and fork its ranks; deregister it
 *   inventory                                            collects this node's record and delivers it
 *   sh:COMMAND                                           runs that now */
#define _GNU_SOURCE
#include "check.h"
#include "server.h"

#include <ctype.h>
#include <spawn.h>
#include <sys/wait.h>

enum { MAX_VARIABLES = 64, EVERY_RANK = -1 };
static struct {
    int rank;
    const char *entry;
} variables[MAX_VARIABLES];
static int variable_count;
static const char *between, *rank_command;

static const char *after(const char *word, const char *prefix)
{
    return strncmp(word, prefix, strlen(prefix)) ? NULL : word + strlen(prefix);
}

static void shell(const char *command)
{
    fflush(stdout);
    CHECK(system(command) == 0);
}

static void run_rank(char **env)
{
    pid_t rank;
    int status = -1;
    fflush(stdout);
    CHECK(posix_spawn(&rank, "/bin/sh", NULL, NULL, (char *[]) {"sh", "-c", (char *) rank_command, NULL}, env) == 0);
    CHECK(waitpid(rank, &status, 0) == rank && status == 0);
}

static void add_variable(const char *word)
{
    if (variable_count == MAX_VARIABLES) exit(2);
    variables[variable_count].rank = isdigit(*word) ? atoi(word) : EVERY_RANK;
    variables[variable_count++].entry = isdigit(*word) ? strchr(word, ':') + 1 : word;
}

static void launch(job_t job)
{
    CHECK(server_launch(job) == PMIX_SUCCESS);
    for (int rank = 0; rank < (int) job.ranks; rank++) {
        const char *entries[MAX_VARIABLES + 1] = {0}, **next = entries;
        for (int i = 0; i < variable_count; i++)
            if (variables[i].rank == EVERY_RANK || variables[i].rank == rank) *next++ = variables[i].entry;
        char **env = env_new(entries);
        if (rank_command) CHECK(server_admit(job.name, rank) == PMIX_SUCCESS);
        CHECK(server_fork(job.name, rank, &env) == PMIX_SUCCESS);
        if (rank_command) run_rank(env);
        for (char **entry = env; *entry && !rank_command; entry++)
            if (!after(*entry, "PMIX_")) printf("%s %d %s\n", job.name, rank, *entry);
        env_free(env);
        if (between && rank == 0) shell(between);
    }
}

static void inventory(void)
{
    reply_t own = server_collect();
    CHECK(own.status == PMIX_SUCCESS && server_deliver(own.info, own.count) == PMIX_SUCCESS);
    printf("records %zu\n", own.count);
    reply_free(own);
}

int main(int argc, char **argv)
{
    job_t job = {.ranks = 2, .apps = 1};
    server_start();
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i], *rest;
        if ((rest = after(word, "ranks=")))
            job.ranks = atoi(rest);
        else if ((rest = after(word, "cpus=")))
            job.cpus = atoi(rest);
        else if ((rest = after(word, "apps=")))
            job.apps = atoi(rest);
        else if ((rest = after(word, "bindto=")))
            job.binding = rest;
        else if ((rest = after(word, "local=")))
            job.local_ranks = rest;
        else if ((rest = after(word, "between:")))
            between = rest;
        else if ((rest = after(word, "run:")))
            rank_command = rest;
        else if ((rest = after(word, "job:")))
            job.name = rest, launch(job);
        else if ((rest = after(word, "end:")))
            server_deregister(rest);
        else if ((rest = after(word, "sh:")))
            shell(rest);
        else if (!strcmp(word, "clear"))
            variable_count = 0;
        else if (!strcmp(word, "inventory"))
            inventory();
        else if (!islower(*word) && strchr(word, '='))
            add_variable(word);
        else
            return 2;
    }
    server_stop();
    return checks_end();
}
