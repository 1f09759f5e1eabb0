/* The exported module, driven directly by a host that has no PMIx in it. Usage: vtable MINI.xml NO-FABRIC.xml JOBS */
#define _GNU_SOURCE
#include "check.h"
#include "nearnic.h"

#include <hwloc.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const nearnic_module_t *const module = &nearnic_module;
static hwloc_topology_t mini, no_fabric;
static const char *parameter_name, *parameter_value;
static char *local_peers = "9,4";
static uint32_t job_size, local_size;
/* While the host does not answer, it keeps the questions here. */
static bool host_answers = true;
static nearnic_query_t unanswered[16];
static size_t unanswered_count;
static int log_lines, parameters_listed;

typedef struct {
    int count;
    pmix_info_t last;
} list_t;

static void count_log(const char *line) { log_lines += *line != 0; }

static const char *parameter(const char *name)
{
    return parameter_name && !strcmp(name, parameter_name) ? parameter_value : NULL;
}

static pmix_status_t append(void *to, const char *key, const void *data, pmix_data_type_t type)
{
    list_t *list = to;
    const pmix_byte_object_t *object = data;
    free(list->last.value.data.bo.bytes);
    list->last.value = (pmix_value_t) {type, {.bo = {calloc(object->size + 1, 1), object->size}}};
    if (object->size) memcpy(list->last.value.data.bo.bytes, object->bytes, object->size);
    snprintf(list->last.key, sizeof list->last.key, "%s", key);
    list->count++;
    return PMIX_SUCCESS;
}

/* Ranks 4 and 9 share the node, bound to CPUs 1 and 0. */
static pmix_status_t ask(const nearnic_query_t *query)
{
    pmix_value_t value = {.type = PMIX_STRING};
    if (!strcmp(query->key, PMIX_LOCAL_PEERS)) value.data.string = local_peers;
    if (!strcmp(query->key, PMIX_CPUSET)) value.data.string = query->proc.rank == 4 ? "hwloc:1" : "0";
    uint32_t number = 0;
    if (!strcmp(query->key, PMIX_JOB_SIZE)) number = job_size;
    if (!strcmp(query->key, PMIX_LOCAL_SIZE)) number = local_size;
    if (number) value = (pmix_value_t) {PMIX_UINT32, {.uint32 = number}};
    if (host_answers)
        module->answer(query, number || value.data.string ? &value : NULL);
    else if (unanswered_count < sizeof unanswered / sizeof *unanswered)
        unanswered[unanswered_count++] = *query;
    return PMIX_SUCCESS;
}

static pmix_status_t open_on(hwloc_topology_t topology, const char *name, const char *value, int *priority)
{
    parameter_name = name, parameter_value = value;
    nearnic_host_t host = {NEARNIC_ABI_VERSION, topology, 1, count_log, parameter, append, append, ask, NULL};
    return module->open(&host, priority);
}

static void on_parameter(const char *name, const char *default_value, const char *help)
{
    parameters_listed += !strcmp(name, "priority") && !strcmp(default_value, "10") && *help;
}

static void open_probes_the_topology(void)
{
    int priority = 0;
    module->list_parameters(on_parameter);
    CHECK(parameters_listed == 1);
    CHECK(open_on(no_fabric, NULL, NULL, &priority) == PMIX_ERR_NOT_AVAILABLE);
    module->close();
    CHECK(open_on(NULL, NULL, NULL, &priority) == PMIX_ERR_NOT_AVAILABLE);
    CHECK(open_on(no_fabric, "always_open", " Yes ", &priority) == PMIX_SUCCESS && priority == 10);
    list_t list = {0};
    CHECK(module->collect_inventory(&list) == PMIX_SUCCESS && list.count == 0);
    module->close();
    CHECK(open_on(mini, "priority", "42", &priority) == PMIX_SUCCESS && priority == 42);
    module->close();
    CHECK(log_lines > 0);
}

static void closed_hooks_and_null_arguments_do_nothing(void)
{
    pmix_proc_t proc = {"job", 4};
    char **env = NULL;
    list_t list = {0};
    CHECK(module->allocate("job", NULL, 0, &list) == NEARNIC_DECLINE && list.count == 0);
    CHECK(module->setup_fork(&proc, &env) == NEARNIC_DECLINE && !env);
    CHECK(module->open(NULL, NULL) == PMIX_ERR_NOT_AVAILABLE);
    CHECK(open_on(mini, NULL, NULL, NULL) == PMIX_SUCCESS);
    CHECK(module->allocate(NULL, NULL, 0, &list) == NEARNIC_DECLINE &&
          module->allocate("job", NULL, 0, NULL) == NEARNIC_DECLINE);
    CHECK(module->setup_local_network(NULL, NULL, 0) == NEARNIC_DECLINE);
    CHECK(module->setup_local_network("job", NULL, 3) == PMIX_SUCCESS);
    CHECK(module->setup_fork(NULL, &env) == NEARNIC_DECLINE && module->setup_fork(&proc, NULL) == NEARNIC_DECLINE);
    CHECK(module->collect_inventory(NULL) == PMIX_SUCCESS && module->deliver_inventory(NULL, 3) == PMIX_SUCCESS);
    module->register_nspace(NULL), module->deregister_nspace(NULL), module->answer(NULL, NULL),
        module->list_parameters(NULL);
    module->register_nspace("job");
    CHECK(module->setup_fork(&proc, &environ) == NEARNIC_DECLINE);
    module->close();
}

/* The list may have other cards too, and other transports' devices. */
static bool has_ucx_card(char **env, const char *port)
{
    int lists = 0, matches = 0;
    for (char **entry = env; *entry; entry++) {
        if (strncmp(*entry, "UCX_NET_DEVICES=", 16)) continue;
        lists++;
        matches += !!strstr(*entry, port);
    }
    return lists == 1 && matches == 1 && env_has(env, "NEARNIC_PORTS", port);
}

static void a_whole_job(void)
{
    pmix_info_t all = {.key = PMIX_SETUP_APP_ALL};
    pmix_proc_t proc = {"job", 4};
    list_t blob = {0}, record = {0};
    CHECK(open_on(mini, "policy", "cpu", NULL) == PMIX_SUCCESS);
    setenv("NCCL_DEBUG", "INFO", 1);
    CHECK(module->allocate("job", &all, 1, &blob) == PMIX_SUCCESS && blob.count == 1);
    unsetenv("NCCL_DEBUG");
    module->register_nspace("job");
    CHECK(module->setup_local_network("job", &blob.last, 1) == PMIX_SUCCESS);
    char **env = ENV("NEARNIC_PORTS=old", "A=1", "no equals sign", "NEARNIC_PORTS=older", "");
    CHECK(module->setup_fork(&proc, &env) == PMIX_SUCCESS);
    CHECK(env_has(env, "A", "1") && env_has(env, "NCCL_DEBUG", "INFO") && env_has(env, "NEARNIC_PORTS", "mlx5_0:1"));
    CHECK(has_ucx_card(env, "mlx5_0:1") && env_has(env, "NCCL_IB_HCA", "=mlx5_1:1,mlx5_0:1"));
    /* As in a nested launch: the other rank's values are replaced, not kept as the user's. */
    proc.rank = 9;
    CHECK(module->setup_fork(&proc, &env) == PMIX_SUCCESS && has_ucx_card(env, "mlx5_1:1"));
    CHECK(module->collect_inventory(&record) == PMIX_SUCCESS && record.count == 1);
    CHECK(module->deliver_inventory(&record.last, 1) == PMIX_SUCCESS);
    env_free(env), free(blob.last.value.data.bo.bytes), free(record.last.value.data.bo.bytes);
    /* The job is left registered: close must free it. */
    module->close();
}

/* This thread would have to bring the answers itself, so it must not wait for them. */
static void a_silent_host_costs_only_the_placement(void)
{
    pmix_proc_t proc = {"job", 4};
    char **env = NULL;
    host_answers = false;
    CHECK(open_on(mini, NULL, NULL, NULL) == PMIX_SUCCESS);
    module->register_nspace("job");
    CHECK(module->setup_fork(&proc, &env) == NEARNIC_DECLINE && !env);
    module->close();
    host_answers = true;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Registers a job on another thread than the one that forks, as PMIx does, and answers nothing. */
static void *register_silently(void *unused)
{
    host_answers = false, unanswered_count = 0;
    module->register_nspace("job");
    host_answers = true;
    return unused;
}

static void *answer_after_a_while(void *unused)
{
    usleep(100 * 1000);
    for (size_t i = 0; i < unanswered_count; i++) ask(&unanswered[i]);
    return unused;
}

static void a_fork_waits_two_seconds_for_the_answers(void)
{
    pmix_proc_t proc = {"job", 4};
    pthread_t thread;
    char **env = NULL;
    CHECK(open_on(mini, "policy", "cpu", NULL) == PMIX_SUCCESS);
    CHECK(!pthread_create(&thread, NULL, register_silently, NULL) && !pthread_join(thread, NULL));
    double start = seconds();
    CHECK(module->setup_fork(&proc, &env) == NEARNIC_DECLINE && !env && seconds() - start >= 2);
    /* Answers that come after that are not used, so that no rank is placed while its peers are not. */
    answer_after_a_while(NULL);
    proc.rank = 9;
    CHECK(module->setup_fork(&proc, &env) == NEARNIC_DECLINE && !env);

    CHECK(!pthread_create(&thread, NULL, register_silently, NULL) && !pthread_join(thread, NULL));
    CHECK(!pthread_create(&thread, NULL, answer_after_a_while, NULL));
    CHECK(module->setup_fork(&proc, &env) == PMIX_SUCCESS && env_has(env, "NEARNIC_PORTS", "mlx5_1:1"));
    pthread_join(thread, NULL);
    env_free(env);
    module->close();
}

static void a_task_that_was_forked_before_the_answers_says_so(void)
{
    CHECK(open_on(mini, NULL, NULL, NULL) == PMIX_SUCCESS);
    register_silently(NULL);
    fflush(stdout);
    pid_t task = fork();
    if (task == 0) {
        char **env = NULL;
        /* By exec, as a task ends: valgrind would look for leaks at an exit. */
        execl(module->setup_fork(&(pmix_proc_t) {"job", 4}, &env) == NEARNIC_DECLINE ? "/bin/true" : "/bin/false",
              "task", NULL);
        _exit(1);
    }
    int status = -1;
    CHECK(waitpid(task, &status, 0) == task && status == 0);
    module->close();
}

static void too_many_ranks_are_left_alone(void)
{
    enum { RANKS = 65536 };
    char *usual = local_peers, *end = local_peers = malloc(8 * RANKS), **env = NULL;
    for (int rank = 0; rank < RANKS; rank++) end += sprintf(end, rank ? ",%d" : "%d", rank);
    CHECK(open_on(mini, NULL, NULL, NULL) == PMIX_SUCCESS);
    module->register_nspace("job");
    for (uint32_t rank = 0; rank < 2; rank++)
        CHECK(module->setup_fork(&(pmix_proc_t) {"job", rank}, &env) == NEARNIC_DECLINE && !env);
    module->close();
    free(local_peers);
    local_peers = usual;
}

static void a_job_on_one_node_needs_no_list_of_ranks(void)
{
    char *usual = local_peers, **env = NULL;
    local_peers = NULL, job_size = 5, local_size = 4;
    CHECK(open_on(mini, "policy", "cpu", NULL) == PMIX_SUCCESS);
    module->register_nspace("job");
    /* Any four of the five could be here. */
    CHECK(module->setup_fork(&(pmix_proc_t) {"job", 0}, &env) == NEARNIC_DECLINE && !env);
    local_size = 5;
    module->register_nspace("job");
    CHECK(module->setup_fork(&(pmix_proc_t) {"job", 4}, &env) == PMIX_SUCCESS);
    CHECK(env_has(env, "NEARNIC_PORTS", "mlx5_0:1"));
    env_free(env);
    module->close();
    local_peers = usual, job_size = local_size = 0;
}

static void an_oversized_record_is_left_out(void)
{
    size_t size = (1 << 20) + 1;
    char *spaces = memset(malloc(size), ' ', size);
    pmix_info_t record = {NEARNIC_INVENTORY_KEY, 0, {PMIX_BYTE_OBJECT, {.bo = {spaces, size}}}};
    CHECK(open_on(mini, NULL, NULL, NULL) == PMIX_SUCCESS);
    for (int node = 0; node < 2; node++) CHECK(module->deliver_inventory(&record, 1) == PMIX_SUCCESS);
    module->close();
    free(spaces);
}

static void only_sound_records_are_kept(void)
{
    const char *records[] = {"{\"version\":1,\"host\":\"good\",\"cards\":[],\"later\":1}",
                             "{\"version\":2,\"host\":\"v2\",\"cards\":[]}", "{\"version\":1,\"host\":\"cut\",\"ca", "",
                             "{\"version\":1,\"host\":\"foreign\",\"cards\":[]}"};
    pmix_info_t info[6] = {[5] = {NEARNIC_INVENTORY_KEY, 0, {PMIX_STRING, {.string = "text"}}}};
    for (int i = 0; i < 5; i++) {
        strcpy(info[i].key, i < 4 ? NEARNIC_INVENTORY_KEY : "other.inventory");
        info[i].value = (pmix_value_t) {PMIX_BYTE_OBJECT, {.bo = {(char *) records[i], strlen(records[i])}}};
    }
    CHECK(open_on(mini, "inventory_file", "archive.json", NULL) == PMIX_SUCCESS);
    CHECK(module->deliver_inventory(info, 6) == PMIX_SUCCESS);
    module->close();
    char text[256] = "";
    FILE *file = fopen("archive.json", "r");
    CHECK(file && fgets(text, sizeof text, file) && !fclose(file) && !unlink("archive.json"));
    CHECK(!strcmp(text, "{\"version\":1,\"nodes\":[{\"version\":1,\"host\":\"good\",\"cards\":[]}]}\n"));
}

static void jobs_leave_nothing_behind(int count)
{
    pmix_info_t blob = {NEARNIC_BLOB_KEY,
                        0,
                        {PMIX_BYTE_OBJECT,
                         {.bo = {"\x02\x04"
                                 "A\0\x04"
                                 "1\0:",
                                 8}}}};
    size_t before = 0;
    CHECK(open_on(mini, NULL, NULL, NULL) == PMIX_SUCCESS);
    for (int number = -count / 2; number < count; number++) {
        if (number == 0) before = mallinfo2().uordblks;
        pmix_proc_t proc = {.rank = 4};
        char **env = NULL;
        snprintf(proc.nspace, sizeof proc.nspace, "job%d", number);
        if (number % 3) module->register_nspace(proc.nspace);
        CHECK(module->setup_local_network(proc.nspace, &blob, 1) == PMIX_SUCCESS);
        if (number % 2) CHECK(module->setup_fork(&proc, &env) == PMIX_SUCCESS && env_has(env, "A", "1"));
        env_free(env);
        module->deregister_nspace(proc.nspace);
    }
    /* malloc's own caches account for a few KB. */
    CHECK(mallinfo2().uordblks < before + 8192);
    module->close();
}

static hwloc_topology_t load(const char *path)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) || hwloc_topology_set_xml(topology, path) ||
        hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) || hwloc_topology_load(topology))
        exit(2);
    return topology;
}

int main(int argc, char **argv)
{
    if (argc != 4) return 2;
    mini = load(argv[1]), no_fabric = load(argv[2]);
    CHECK(module->abi_version == NEARNIC_ABI_VERSION);
    open_probes_the_topology();
    closed_hooks_and_null_arguments_do_nothing();
    a_silent_host_costs_only_the_placement();
    a_fork_waits_two_seconds_for_the_answers();
    a_task_that_was_forked_before_the_answers_says_so();
    too_many_ranks_are_left_alone();
    a_job_on_one_node_needs_no_list_of_ranks();
    an_oversized_record_is_left_out();
    only_sound_records_are_kept();
    int jobs = atoi(argv[3]);
    for (int cycle = 0; cycle < jobs / 10; cycle++) a_whole_job();
    jobs_leave_nothing_behind(jobs);
    hwloc_topology_destroy(mini), hwloc_topology_destroy(no_fabric);
    return checks_end();
}
