/* Each hook, through a real PMIx server that replays samples/mini-2cpu.xml. */
#define _GNU_SOURCE
#include "check.h"
#include "nearnic.h"
#include "server.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

static const pmix_info_t *find(reply_t reply, const char *key)
{
    for (size_t i = 0; i < reply.count; i++)
        if (!strcmp(reply.info[i].key, key)) return &reply.info[i];
    return NULL;
}

/* Whether that rank, starting with `env`, ends up with `value` in `name`. */
static bool rank_gets(const char *job, uint32_t rank, char **env, const char *name, const char *value)
{
    bool has = server_fork(job, rank, &env) == PMIX_SUCCESS && env_has(env, name, value);
    env_free(env);
    return has;
}

static void blobs_are_upstreams(void)
{
    setenv("UCX_TLS", "rc", 1);
    reply_t full = server_prepare("blob", true), empty = server_prepare("blob", false);
    const pmix_info_t *blob = find(full, NEARNIC_BLOB_KEY), *none = find(empty, NEARNIC_BLOB_KEY);
    CHECK(blob && blob->value.type == PMIX_BYTE_OBJECT && blob->value.data.bo.size == 15 &&
          !memcmp(blob->value.data.bo.bytes, "\x02\x10UCX_TLS\0\x06rc\0:", 15));
    CHECK(none && none->value.data.bo.size == 0);
    reply_free(full), reply_free(empty);
    server_deregister("blob");
    unsetenv("UCX_TLS");
}

static void variables_travel_and_end_with_their_job(void)
{
    char long_value[9000] = "";
    memset(long_value, 'x', sizeof long_value - 1);
    setenv("UCX_LONG", long_value, 1);
    setenv("UCX_TLS", "shell", 1);
    reply_t prepared = server_prepare("one", true);
    CHECK(find(prepared, NEARNIC_BLOB_KEY)->value.type == PMIX_COMPRESSED_BYTE_OBJECT);
    unsetenv("UCX_LONG");
    setenv("UCX_TLS", "daemon", 1);
    CHECK(server_register((job_t) {.name = "one", .ranks = 1}) == PMIX_SUCCESS);
    CHECK(server_give("one", prepared.info, prepared.count) == PMIX_SUCCESS);
    CHECK(rank_gets("one", 0, NULL, "UCX_LONG", long_value));
    CHECK(rank_gets("one", 0, ENV("UCX_TLS=daemon"), "UCX_TLS", "shell"));
    CHECK(rank_gets("one", 0, ENV("UCX_TLS=option"), "UCX_TLS", "option"));
    server_deregister("one");
    CHECK(server_register((job_t) {.name = "one", .ranks = 1}) == PMIX_SUCCESS);
    CHECK(rank_gets("one", 0, NULL, "UCX_LONG", NULL));
    server_deregister("one");
    reply_free(prepared);
    unsetenv("UCX_TLS");
}

static void a_cut_blob_applies_nothing(void)
{
    pmix_info_t cut = bytes_info(NEARNIC_BLOB_KEY, PMIX_BYTE_OBJECT,
                                 "\x02\x04"
                                 "A\0\x04"
                                 "1\0:\x02\x04",
                                 10);
    CHECK(server_register((job_t) {.name = "cut", .ranks = 1}) == PMIX_SUCCESS);
    CHECK(server_give("cut", &cut, 1) == PMIX_ERR_UNPACK_FAILURE);
    CHECK(rank_gets("cut", 0, NULL, "A", NULL));
    server_deregister("cut");
}

static void ranks_are_placed_by_what_the_launcher_says(void)
{
    CHECK(server_launch((job_t) {.name = "bound", .ranks = 2, .cpus = 2, .first_cpu = 1}) == PMIX_SUCCESS);
    CHECK(rank_gets("bound", 0, NULL, "NEARNIC_PORTS", "mlx5_1:1"));
    CHECK(rank_gets("bound", 0, ENV("CUDA_VISIBLE_DEVICES="), "NEARNIC_PORTS", "mlx5_0:1"));
    CHECK(rank_gets("bound", 7, NULL, "NEARNIC_PORTS", NULL));
    server_deregister("bound");

    CHECK(server_launch((job_t) {.name = "assigned", .ranks = 2, .device = "mlx5_0"}) == PMIX_SUCCESS);
    CHECK(rank_gets("assigned", 0, ENV("UCX_NET_DEVICES=all"), "NEARNIC_PORTS", "mlx5_0:1"));
    CHECK(rank_gets("assigned", 0, ENV("NEARNIC_COMPAT=nvd"), "UCX_NET_DEVICES", "mlx5_0:*"));
    CHECK(rank_gets("assigned", 1, ENV("NEARNIC_COMPAT=nvd"), "UCX_NET_DEVICES", NULL));
    server_deregister("assigned");
}

/* PMIx 7 has a fork hook in pnet itself, which does what upstream's component does there. */
static void pnets_own_fork_hook_forwards_and_follows_the_launcher(void)
{
    pmix_status_t (*pnet_fork)(const pmix_proc_t *, char ***) = dlsym(RTLD_DEFAULT, "pmix_pnet_base_setup_fork");
    setenv("UCC_TUNE", "inter=0", 1);
    CHECK(server_launch((job_t) {.name = "pnet", .ranks = 2, .device = "mlx5_0"}) == PMIX_SUCCESS);
    unsetenv("UCC_TUNE");
    char **assigned = ENV("NEARNIC_COMPAT=nvd"), **other = ENV("NEARNIC_COMPAT=nvd"),
         **observed = ENV("NEARNIC_OBSERVE=1");
    CHECK(pnet_fork(&(pmix_proc_t) {"pnet", 0}, &assigned) == PMIX_SUCCESS);
    CHECK(env_has(assigned, "UCC_TUNE", "inter=0") && env_has(assigned, "NCCL_IB_HCA", "mlx5_0"));
    CHECK(pnet_fork(&(pmix_proc_t) {"pnet", 1}, &other) == PMIX_SUCCESS);
    CHECK(env_has(other, "UCC_TUNE", "inter=0") && env_has(other, "NCCL_IB_HCA", NULL));
    CHECK(pnet_fork(&(pmix_proc_t) {"pnet", 0}, &observed) == PMIX_SUCCESS);
    CHECK(env_has(observed, "UCC_TUNE", NULL));
    env_free(assigned), env_free(other), env_free(observed);
    server_deregister("pnet");
}

/* The answers about 256 ranks are still coming in when the first is forked. */
static void the_first_fork_of_a_large_job_waits(void)
{
    CHECK(server_register((job_t) {.name = "large", .ranks = 256, .cpus = 2}) == PMIX_SUCCESS);
    CHECK(rank_gets("large", 255, ENV("NEARNIC_POLICY=cpu"), "NEARNIC_PORTS", "mlx5_0:1"));
    server_deregister("large");
}

static void a_forked_task_goes_by_its_own_affinity(void)
{
    CHECK(server_launch((job_t) {.name = "task", .ranks = 2, .cpus = 2}) == PMIX_SUCCESS);
    CHECK(rank_gets("task", 0, NULL, "NEARNIC_PORTS", "mlx5_1:1"));
    fflush(stdout);
    int pipe_ends[2];
    CHECK(pipe(pipe_ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(1, &cpus);
        bool placed = sched_setaffinity(0, sizeof cpus, &cpus) == 0 &&
                      rank_gets("task", 0, ENV("NEARNIC_POLICY=cpu"), "NEARNIC_PORTS", "mlx5_0:1") &&
                      rank_gets("task", 0, NULL, "UCX_NET_DEVICES", NULL);
        /* By exec, as a task ends: valgrind would count the other threads' memory as lost at an exit. */
        if (write(pipe_ends[1], &placed, 1) == 1) execl("/bin/true", "true", NULL);
        _exit(1);
    }
    bool placed = false;
    close(pipe_ends[1]);
    CHECK(read(pipe_ends[0], &placed, 1) == 1 && placed);
    close(pipe_ends[0]);
    waitpid(child, NULL, 0);
    server_deregister("task");
}

static void inventory_goes_round(void)
{
    reply_t collected = server_collect();
    const pmix_info_t *record = find(collected, NEARNIC_INVENTORY_KEY);
    CHECK(collected.status == PMIX_SUCCESS && record);
    const char *card = "{\"name\":\"mlx5_1\",\"pci\":\"0000:12:00.0\",\"nearest_gpus\":[\"0000:11:00.0\"]";
    CHECK(record && memmem(record->value.data.bo.bytes, record->value.data.bo.size, card, strlen(card)));
    CHECK(server_deliver(collected.info, collected.count) == PMIX_SUCCESS);
    reply_free(collected);
}

int main(void)
{
    server_start();
    blobs_are_upstreams();
    variables_travel_and_end_with_their_job();
    a_cut_blob_applies_nothing();
    ranks_are_placed_by_what_the_launcher_says();
    the_first_fork_of_a_large_job_waits();
    /* PMIx 7 hands setup_fork to its progress thread, which a forked child lacks. */
    if (server_version() < 7) a_forked_task_goes_by_its_own_affinity();
    if (server_version() >= 7) pnets_own_fork_hook_forwards_and_follows_the_launcher();
    inventory_goes_round();
    server_stop();
    printf("%s\n", PMIx_Get_version());
    return checks_end();
}
