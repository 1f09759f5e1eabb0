/* One measurement in one process; ci/bench runs each many times, with and without the component.
 *   measure TASK [MACHINE.xml] [SIZE]
 * Prints "NAME VALUE" lines, times in microseconds. */
#define _GNU_SOURCE
#include "../c/check.h"
#include "../c/server.h"
#include "nearnic.h"

#include <malloc.h>

enum { VARIABLES = 60 };
static const char *typical[VARIABLES + 1];

static double fork_rank(const char *job, uint32_t rank)
{
    char **env = env_new(typical);
    double start = seconds();
    CHECK(server_fork(job, rank, &env) == PMIX_SUCCESS);
    double spent = seconds() - start;
    /* A run in which the component did nothing would make a fine figure. */
    CHECK(env_has(env, "NEARNIC_PORTS", NULL) == !!getenv("PMIX_MCA_pnet"));
    if (checks_failed) exit(1);
    env_free(env);
    return spent * 1e6;
}

static void forward(int count)
{
    for (int i = 0; i < count; i++) {
        char name[32], value[64];
        sprintf(name, "UCX_SETTING_%d", i);
        sprintf(value, "value-%d-of-a-usual-length", i * 7919);
        setenv(name, value, 1);
    }
    double spent = 0;
    for (int round = 0; round < 20; round++) {
        server_register((job_t) {.name = "job", .ranks = 1});
        double start = seconds();
        reply_t prepared = server_prepare("job", true);
        CHECK(server_give("job", prepared.info, prepared.count) == PMIX_SUCCESS);
        spent += (seconds() - start) * 1e6 + fork_rank("job", 0);
        reply_free(prepared);
        server_deregister("job");
    }
    printf("forward %f\n", spent / 20);
}

/* Without GPUs, so that each rank is placed by its own core. */
static void place(uint32_t ranks)
{
    typical[0] = "CUDA_VISIBLE_DEVICES=";
    double start = seconds();
    CHECK(server_register((job_t) {.name = "job", .ranks = ranks, .cpus = ranks, .apps = 1}) == PMIX_SUCCESS);
    server_await_answers();
    double registering = (seconds() - start) * 1e6, total = registering;
    for (uint32_t rank = 0; rank < ranks; rank++) total += fork_rank("job", rank);
    printf("register %f\ntotal %f\n", registering, total);
}

static void collect(void)
{
    double start = seconds();
    reply_t own = server_collect();
    printf("collect %f\n", (seconds() - start) * 1e6);
    CHECK(own.count == 1);
    reply_free(own);
}

/* Each node is this one under another name, and every hundredth is on another subnet. */
static void inventory(int nodes)
{
    reply_t own = server_collect();
    const pmix_byte_object_t *record = &own.info[0].value.data.bo;
    char *cards = strndup(record->bytes, record->size), *text = malloc(record->size + 64);
    size_t before = mallinfo2().uordblks;
    double start = seconds();
    for (int node = 0; node < nodes; node++) {
        int size = sprintf(text, "{\"version\":1,\"host\":\"node%05d\",%s", node, strstr(cards, "\"cards\""));
        if (node % 100 == 0) memcpy(strstr(text, "fe80"), "fec0", 4);
        pmix_info_t info = bytes_info(NEARNIC_INVENTORY_KEY, PMIX_BYTE_OBJECT, text, size);
        CHECK(server_deliver(&info, 1) == PMIX_SUCCESS);
    }
    CHECK(server_launch((job_t) {.name = "job", .ranks = 1}) == PMIX_SUCCESS);
    server_await_answers();
    printf("inventory %f\nmemory %zu\n", (seconds() - start) * 1e6, (mallinfo2().uordblks - before) >> 10);
}

int main(int argc, char **argv)
{
    if (argc < 2) return 2;
    const char *task = argv[1];
    static const char *const families[] = {"SLURM", "OMPI_MCA", "LC",     "MODULE", "XDG",
                                           "SSH",   "CONDA",    "PYTHON", "LMOD",   "HOST"};
    for (int i = 0; i < VARIABLES; i++)
        if (asprintf((char **) &typical[i], "%s_NAME_%d=/a/value/of/usual/length/%d", families[i % 10], i, i) < 0)
            return 2;
    /* The libraries' files are looked for there. */
    if (asprintf((char **) &typical[1], "HOME=%s", getenv("HOME")) < 0) return 2;
    if (argc > 2 && strstr(argv[2], ".xml")) setenv("PMIX_MCA_pmix_hwloc_topo_file", argv[2], 1);
    int size = atoi(argv[argc - 1]);

    server_start();
    if (!strcmp(task, "forward"))
        forward(size);
    else if (!strcmp(task, "place"))
        place(size);
    else if (!strcmp(task, "collect"))
        collect();
    else if (!strcmp(task, "inventory"))
        inventory(size);
    else
        return 2;
    server_stop();
    return checks_failed > 0;
}
