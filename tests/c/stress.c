/* A long-lived, busy server that replays samples/mini-2cpu.xml.
 *   stress jobs N      N jobs, some of which fail half way; prints how memory and descriptors grew
 *   stress threads N   16 threads fork ranks while N other jobs come and go
 *   stress forks N     N children call setup_fork, as Slurm's tasks do, while the server is busy
 *   stress apps N      one job of N ranks that differ in a setting, each with a card_order of 64,000 bytes
 *   stress memory N    sound blobs that unpack to nearly 16 MiB, with N MiB of address space to spare
 *   stress leak        loses what the component allocated, to show that a leak would be seen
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
#include <sys/resource.h>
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
    CHECK(prepared.status == PMIX_SUCCESS);
    if (stage > 0) CHECK(server_register((job_t) {.name = name, .ranks = 2, .cpus = 2}) == PMIX_SUCCESS);
    if (stage == 2) CHECK(server_give(name, &cut, 1) == PMIX_ERR_UNPACK_FAILURE);
    if (stage > 2) CHECK(server_give(name, prepared.info, prepared.count) == PMIX_SUCCESS);
    for (uint32_t rank = 0; stage > 2 && rank < 2; rank++) {
        char **env = ENV(stage == 3 ? "NEARNIC_POLICY=wrong" : "NEARNIC_POLICY=cpu");
        bool is_untouched = stage == 3;
        CHECK(server_fork(name, rank, &env) == PMIX_SUCCESS);
        CHECK(env_has(env, "NEARNIC_PORTS", is_untouched ? NULL : CARDS[rank]));
        CHECK(env_has(env, "UCX_TLS", is_untouched ? NULL : "rc"));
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
    for (uint32_t turn = 0; turn < 2 || !is_stopping(); turn++) {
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
    CHECK(server_launch((job_t) {.name = "steady", .ranks = 2, .cpus = 2}) == PMIX_SUCCESS);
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
    CHECK(server_launch((job_t) {.name = "steady", .ranks = 2, .cpus = 2}) == PMIX_SUCCESS && is_placed(0));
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
    CHECK(server_launch((job_t) {.name = "once", .ranks = 2, .cpus = 2}) == PMIX_SUCCESS);
    for (uint32_t rank = 0; rank < 2; rank++) {
        char **env = ENV("KEPT=1");
        CHECK(server_fork("once", rank, &env) == PMIX_SUCCESS && env_has(env, "KEPT", "1"));
        printf("rank %u %s\n", rank,
               env_has(env, "NEARNIC_PORTS", CARDS[rank]) ? "placed"
               : env_has(env, "NEARNIC_PORTS", NULL)      ? "unplaced"
                                                          : "misplaced");
        env_free(env);
    }
    server_deregister("once");
}

static size_t heap_bytes(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

static void apps(uint32_t count)
{
    static char order[64000] = "NEARNIC_CARD_ORDER=0";
    for (size_t end = strlen(order); end + 2 < sizeof order; end += 2) memcpy(order + end, ",0", 2);
    CHECK(server_launch((job_t) {.name = "apps", .ranks = count, .apps = count}) == PMIX_SUCCESS);
    size_t before = heap_bytes();
    for (uint32_t rank = 0; rank < count; rank++) {
        char differing[64];
        snprintf(differing, sizeof differing, "NEARNIC_PRIORITY=%u", rank);
        char **env = ENV(order, differing);
        CHECK(server_fork("apps", rank, &env) == PMIX_SUCCESS && !env_has(env, "NEARNIC_PORTS", NULL));
        env_free(env);
    }
    printf("kept %zu KiB\n", (heap_bytes() - before) >> 10);
    CHECK(heap_bytes() - before < 24 << 20);
}

/* A blob of `count` variables V0, V1 and so on, each with a value of `length` bytes. */
static pmix_byte_object_t compressed_blob(int count, size_t length)
{
    unsigned char *raw = malloc(count * (length + 24)), *end = raw;
    for (int i = 0; i < count; i++) {
        int name_bytes = sprintf((char *) end + 2, "V%d", i) + 1;
        end[0] = 2, end[1] = 2 * name_bytes, end += 2 + name_bytes;
        size_t number = 2 * (length + 1);
        for (; number >= 0x80; number >>= 7) *end++ = number | 0x80;
        *end++ = number;
        end = (unsigned char *) memset(end, 'x', length) + length;
        *end++ = 0, *end++ = ':';
    }
    uLongf size = compressBound(end - raw);
    char *blob = malloc(4 + size);
    memcpy(blob, &(uint32_t) {end - raw}, 4);
    CHECK(compress((Bytef *) blob + 4, &size, raw, end - raw) == Z_OK);
    free(raw);
    return (pmix_byte_object_t) {realloc(blob, 4 + size), 4 + size};
}

static char *carrier_of(pmix_byte_object_t blob)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *entry = calloc(2 * blob.size + 32, 1), *end = stpcpy(entry, "NEARNIC_FORWARD=compressed:");
    for (size_t at = 0; at < blob.size; at += 3) {
        unsigned char group[3] = {0};
        size_t taken = blob.size - at < 3 ? blob.size - at : 3;
        memcpy(group, blob.bytes + at, taken);
        uint32_t bits = group[0] << 16 | group[1] << 8 | group[2];
        for (size_t i = 0; i < 4; i++) *end++ = i <= taken ? digits[bits >> (18 - 6 * i) & 63] : '=';
    }
    return entry;
}

static void limit_address_space(rlim_t spare)
{
    unsigned long pages = 0;
    FILE *status = fopen("/proc/self/statm", "r");
    CHECK(status && fscanf(status, "%lu", &pages) == 1 && !fclose(status));
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit) {pages * getpagesize() + spare, RLIM_INFINITY}) == 0);
}

/* Straight into the module, since PMIx itself does not survive a failed allocation. */
static void memory(int spare_mib)
{
    pmix_byte_object_t few = compressed_blob(160, 100000), many = compressed_blob(100000, 140);
    char **carried = env_new((const char *[]) {carrier_of(few), NULL}), **given = NULL;
    pmix_info_t blob = bytes_info(NEARNIC_BLOB_KEY, PMIX_COMPRESSED_BYTE_OBJECT, many.bytes, many.size);
    CHECK(server_register((job_t) {.name = "carried", .ranks = 1}) == PMIX_SUCCESS);
    CHECK(server_register((job_t) {.name = "given", .ranks = 1}) == PMIX_SUCCESS);
    server_await_answers();
    malloc_trim(0);
    limit_address_space((rlim_t) spare_mib << 20);

    module->setup_fork(&(pmix_proc_t) {"carried", 0}, &carried);
    CHECK(env_has(carried, "V0", NULL) == env_has(carried, "V159", NULL));
    bool has_few = !env_has(carried, "V0", NULL);
    env_free(carried);
    module->deregister_nspace("carried");

    pmix_status_t status = module->setup_local_network("given", &blob, 1);
    CHECK(status == PMIX_SUCCESS || status == NEARNIC_DECLINE);
    module->setup_fork(&(pmix_proc_t) {"given", 0}, &given);
    CHECK(env_has(given, "V0", NULL) == env_has(given, "V99999", NULL));
    bool has_many = !env_has(given, "V0", NULL);
    env_free(given);

    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit) {RLIM_INFINITY, RLIM_INFINITY}) == 0);
    printf("forwarded %d of 2\n", has_few + has_many);
}

static void leak(void)
{
    char **env = NULL;
    CHECK(server_launch((job_t) {.name = "leak", .ranks = 1}) == PMIX_SUCCESS);
    CHECK(module->setup_fork(&(pmix_proc_t) {"leak", 0}, &env) == PMIX_SUCCESS);
    free(env);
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
        memcpy(bomb, &(uint32_t) {claim * MIB}, sizeof claim);
        refused(PMIX_COMPRESSED_BYTE_OBJECT, bomb, 4 + stream.total_out);
    }
    char *many = malloc(RECORDS * RECORD);
    for (int record = 0; record < RECORDS; record++)
        memcpy(many + record * RECORD,
               "\x02\x04"
               "A\0\0:",
               RECORD);
    refused(PMIX_BYTE_OBJECT, many, RECORDS * RECORD);
    free(many);
}

int main(int argc, char **argv)
{
    if (argc < 2) return 2;
    int count = argc > 2 ? atoi(argv[2]) : 1;
    setenv("UCX_TLS", "rc", 1);
    server_start();
    module = dlsym(RTLD_DEFAULT, "nearnic_module");
    if (!strcmp(argv[1], "jobs"))
        jobs(count);
    else if (!strcmp(argv[1], "threads") && module)
        threads(count);
    else if (!strcmp(argv[1], "forks") && module)
        forks(count);
    else if (!strcmp(argv[1], "memory") && module)
        memory(count);
    else if (!strcmp(argv[1], "leak") && module)
        leak();
    else if (!strcmp(argv[1], "apps"))
        apps(count);
    else if (!strcmp(argv[1], "limits"))
        limits();
    else if (!strcmp(argv[1], "once"))
        once();
    else
        return 2;
    server_stop();
    return checks_end();
}
