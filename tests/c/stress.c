/* A long-lived, busy server that replays samples/mini-2cpu.xml.
 *   stress jobs N      N jobs, some of which fail half way; prints how memory and descriptors grew
 *   stress threads N   16 threads fork ranks while N other jobs come and go
 *   stress forks N     N children call setup_fork, as Slurm's tasks do, while the server is busy
 *   stress print N     one job of N ranks, each bound to the core of its number; prints what was written
 *   stress limits      blobs that claim, inflate to or hold more than the limits allow
 *   stress once        one job; prints what its ranks got */
#define _GNU_SOURCE
#include "check.h"
#include "nearnic.h"
#include "server.h"

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

enum { THREADS = 16 };
static const char *const CARDS[] = {"mlx5_1:1", "mlx5_0:1"};
static const nearnic_module_t *module;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool stopping;

static bool is_stopping(void)
{
    pthread_mutex_lock(&lock);
    bool stop = stopping;
    pthread_mutex_unlock(&lock);
    return stop;
}

static void stop_and_join(pthread_t *threads, int count)
{
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < count; i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        CHECK(!wrong);
    }
}

/* Job `number` stops at one of five points; the last is a job that runs. */
static void run_job(int number)
{
    char name[32];
    snprintf(name, sizeof name, "job%d", number);
    int stage = number * 7 % 5;
    pmix_info_t cut = bytes_info(NEARNIC_BLOB_KEY, PMIX_BYTE_OBJECT, "\x02\x10UCX", 5);
    reply_t prepared = server_prepare(name, true);
    if (stage > 0) server_register((job_t){name, 2, 2, 0, NULL});
    if (stage > 1) server_give(name, stage == 2 ? &cut : prepared.info, 1);
    for (uint32_t rank = 0; stage > 2 && rank < 2; rank++) {
        char **env = ENV(stage == 3 ? "NEARNIC_POLICY=wrong" : "NEARNIC_POLICY=cpu");
        server_fork(name, rank, &env);
        CHECK(!module || env_has(env, "UCX_NET_DEVICES", stage == 3 ? NULL : CARDS[rank]));
        env_free(env);
    }
    reply_free(prepared);
    server_deregister(name);
}

static int descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void jobs(int count)
{
    enum { WARM_UP = 200 };
    for (int number = 0; number < WARM_UP; number++) run_job(number);
    long bytes = mallinfo2().uordblks, files = descriptors();
    for (int number = 0; number < count; number++) run_job(WARM_UP + number);
    printf("grew %ld %ld\n", ((long) mallinfo2().uordblks - bytes) / count, descriptors() - files);
}

/* Straight into the module: PMIx's own setup_fork walks lists that its progress thread is changing. */
static bool is_placed(uint32_t rank)
{
    pmix_proc_t proc = {"steady", rank};
    char **env = NULL;
    bool placed = module->setup_fork(&proc, &env) == PMIX_SUCCESS && env_has(env, "NEARNIC_PORTS", CARDS[rank]);
    env_free(env);
    return placed;
}

static void *fork_ranks(void *unused)
{
    (void) unused;
    for (uint32_t turn = 0; !is_stopping(); turn++) {
        if (!is_placed(turn % 2)) return "wrong";
        usleep(200);
    }
    return NULL;
}

static void *run_jobs(void *unused)
{
    for (int number = 0; !is_stopping(); number++) run_job(number);
    return unused;
}

static void threads(int count)
{
    pthread_t forking[THREADS];
    CHECK(server_launch((job_t){"steady", 2, 2, 0, NULL}) == PMIX_SUCCESS);
    for (int i = 0; i < THREADS; i++) pthread_create(&forking[i], NULL, fork_ranks, NULL);
    for (int number = 0; number < count; number++) run_job(number);
    stop_and_join(forking, THREADS);
}

/* Holds the component's lock nearly all the time. */
static void *hammer(void *unused)
{
    while (!is_stopping())
        if (!is_placed(0)) return "wrong";
    return unused;
}

static void forks(int count)
{
    pthread_t busy[2];
    CHECK(server_launch((job_t){"steady", 2, 2, 0, NULL}) == PMIX_SUCCESS && is_placed(0));
    pthread_create(&busy[0], NULL, run_jobs, NULL);
    pthread_create(&busy[1], NULL, hammer, NULL);
    for (int number = 0; number < count && !checks_failed; number++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            _exit(!is_placed(number % 2));
        }
        int status = -1;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    stop_and_join(busy, 2);
}

static void once(void)
{
    reply_t inventory = server_collect();
    CHECK(inventory.status == PMIX_SUCCESS && server_deliver(inventory.info, inventory.count) == PMIX_SUCCESS);
    reply_free(inventory);
    CHECK(server_launch((job_t){"once", 2, 2, 0, NULL}) == PMIX_SUCCESS);
    for (uint32_t rank = 0; rank < 2; rank++) {
        char **env = ENV("KEPT=1");
        CHECK(server_fork("once", rank, &env) == PMIX_SUCCESS && env_has(env, "KEPT", "1"));
        printf("rank %u %s\n", rank, env_has(env, "UCX_NET_DEVICES", CARDS[rank]) ? "placed" : "unplaced");
        env_free(env);
    }
    server_deregister("once");
}

static void print(uint32_t ranks)
{
    CHECK(server_register((job_t){"print", ranks, ranks, 0, NULL}) == PMIX_SUCCESS);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        char **env = NULL;
        CHECK(server_fork("print", rank, &env) == PMIX_SUCCESS);
        for (char **entry = env; *entry; entry++)
            if (strncmp(*entry, "PMIX_", 5)) printf("%u %s\n", rank, *entry);
        env_free(env);
    }
}

static void refused(pmix_data_type_t type, const void *bytes, size_t size)
{
    pmix_info_t blob = bytes_info(NEARNIC_BLOB_KEY, type, bytes, size);
    CHECK(server_give("limits", &blob, 1) == PMIX_ERR_UNPACK_FAILURE);
}

static void limits(void)
{
    enum { MIB = 1 << 20, RECORDS = 2 * MIB, RECORD = 6 };
    static unsigned char zeros[MIB], bomb[2 * MIB];
    z_stream stream = {.next_out = bomb + 4, .avail_out = sizeof bomb - 4};
    deflateInit(&stream, Z_BEST_SPEED);
    for (int left = 256; left--;) {
        stream.next_in = zeros, stream.avail_in = MIB;
        deflate(&stream, left ? Z_NO_FLUSH : Z_FINISH);
    }
    deflateEnd(&stream);
    for (uint32_t claim = 16; claim <= 256; claim *= 16) {
        memcpy(bomb, &(uint32_t){claim * MIB}, sizeof claim);
        refused(PMIX_COMPRESSED_BYTE_OBJECT, bomb, 4 + stream.total_out);
    }
    char *many = malloc(RECORDS * RECORD);
    for (int record = 0; record < RECORDS; record++) memcpy(many + record * RECORD, "\x02\x04" "A\0\0:", RECORD);
    refused(PMIX_BYTE_OBJECT, many, RECORDS * RECORD);
    free(many);
}

int main(int argc, char **argv)
{
    if (argc < 2) return 2;
    int count = argc > 2 ? atoi(argv[2]) : 1;
    setenv("UCX_TLS", "rc", 1);
    server_start();
    module = getenv("PMIX_MCA_pnet") ? NULL : dlsym(RTLD_DEFAULT, "nearnic_module");
    if (!strcmp(argv[1], "jobs")) jobs(count);
    else if (!strcmp(argv[1], "threads") && module) threads(count);
    else if (!strcmp(argv[1], "forks") && module) forks(count);
    else if (!strcmp(argv[1], "print")) print(count);
    else if (!strcmp(argv[1], "limits")) limits();
    else if (!strcmp(argv[1], "once")) once();
    else return 2;
    server_stop();
    return checks_end();
}
