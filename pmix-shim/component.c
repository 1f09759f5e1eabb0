/* Registers the Rust module with PMIx, as three MCA components in one library. The pnet half is the component proper.
 * The pmdl half supplies register_nspace, which pnet lacks, and setup_fork. PMIx 7 has that in pnet too, but calls it
 * before pgpu's, which puts the launch shell's CUDA_* and NCCL_* into the rank. So the rank is placed only in pmdl's.
 * The preg component is there because ranks open that framework too, in PMIx_Init. */
#include "library.h"

#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Rust defines and exports these, zeroed; the constructor fills them in. */
extern component_t pmix_mca_pnet_nearnic_component, pmix_mca_pmdl_nearnic_component, pmix_mca_preg_nearnic_component;

enum { MAX_PARAMETERS = 64 };
static struct {
    char name[32];
    char *value; /* PMIx's, once registered */
    int index;
} parameters[MAX_PARAMETERS];
static size_t parameter_count;
static bool pmdl_is_selected, pnet_is_open;
static int priority;

static pmix_status_t allocate(void *nspace, pmix_info_t info[], size_t ninfo, void *list)
{
    return nearnic_module.allocate(library_nspace_name(nspace), info, ninfo, list);
}

static pmix_status_t setup_local_network(void *env_cache, pmix_info_t info[], size_t ninfo)
{
    return nearnic_module.setup_local_network(library_env_cache_name(env_cache), info, ninfo);
}

static pmix_status_t begin_fork(const pmix_proc_t *proc, char ***env) { return nearnic_module.begin_fork(proc, env); }

static pmix_status_t setup_fork(const pmix_proc_t *proc, char ***env, char ***priors)
{
    (void) priors;
    return pnet_is_open ? nearnic_module.setup_fork(proc, env) : NEARNIC_DECLINE;
}

static pmix_status_t collect_inventory(pmix_info_t directives[], size_t ndirs, void *list)
{
    (void) directives, (void) ndirs;
    return nearnic_module.collect_inventory(list);
}

static pmix_status_t deliver_inventory(pmix_info_t info[], size_t ninfo, pmix_info_t directives[], size_t ndirs)
{
    (void) directives, (void) ndirs;
    return nearnic_module.deliver_inventory(info, ninfo);
}

static pmix_status_t register_nspace(void *nspace)
{
    if (pnet_is_open) nearnic_module.register_nspace(library_nspace_name(nspace));
    return PMIX_SUCCESS;
}

static void deregister_nspace(void *nspace)
{
    if (pnet_is_open && nspace) nearnic_module.deregister_nspace(library_nspace_name(nspace));
}

#define PNET_HOOKS                                                                                                     \
    .name = "nearnic", .allocate = allocate, .setup_local_network = setup_local_network,                               \
    .collect_inventory = collect_inventory, .deliver_inventory = deliver_inventory
static pnet_module_4_t pnet_module_4 = {PNET_HOOKS};
static pnet_module_7_t pnet_module_7 = {PNET_HOOKS, .setup_fork = begin_fork};

#define PMDL_HOOKS                                                                                                     \
    .name = "nearnic", .register_nspace = register_nspace, .setup_fork = setup_fork,                                   \
    .deregister_nspace = deregister_nspace
static pmdl_module_421_t pmdl_module_421 = {PMDL_HOOKS};
static pmdl_module_424_t pmdl_module_424 = {PMDL_HOOKS};

static void register_parameter(const char *name, const char *default_value, const char *help)
{
    if (parameter_count == MAX_PARAMETERS) return;
    snprintf(parameters[parameter_count].name, sizeof parameters->name, "%s", name);
    parameters[parameter_count].value = (char *) default_value;
    parameters[parameter_count].index =
        library_register_string(&pmix_mca_pnet_nearnic_component, name, help, &parameters[parameter_count].value);
    parameter_count++;
}

static int pnet_register(void)
{
    parameter_count = 0;
    if (!library_unsupported()) nearnic_module.list_parameters(register_parameter);
    return PMIX_SUCCESS;
}

static const char *parameter(const char *name)
{
    for (size_t i = 0; i < parameter_count; i++)
        if (!strcmp(parameters[i].name, name)) return library_given_string(parameters[i].index);
    return NULL;
}

/* A closed pipe must not kill the host, nor a full one hold it up. */
static void say_unused(const char *cause)
{
    sigset_t raised, before;
    sigemptyset(&raised);
    sigaddset(&raised, SIGPIPE);
    sigaddset(&raised, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &raised, &before);
    if (poll(&(struct pollfd) {STDERR_FILENO, POLLOUT, 0}, 1, 1000) &&
        dprintf(STDERR_FILENO, "nearnic: not used with PMIx %s: %s\n", library_version(), cause) < 0)
        sigtimedwait(&raised, NULL, &(struct timespec) {0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static int pnet_open(void)
{
    const char *problem = library_unsupported();
    if (!problem) problem = library_layout_mismatch();
    if (problem) {
        say_unused(problem);
        return PMIX_ERR_NOT_AVAILABLE;
    }
    nearnic_host_t host = {
        .abi_version = NEARNIC_ABI_VERSION,
        .verbosity = library_verbosity(),
        .log = library_log,
        .parameter = parameter,
        .append_allocation = library_append_kval,
        .append_inventory = library_append_info,
        .ask = library_ask,
        .relay = library_relay,
    };
    pmix_status_t status = nearnic_module.open_asking(&host, library_topology, &priority);
    if (status == PMIX_SUCCESS && !pmdl_is_selected) {
        say_unused("it did not load pmix_mca_pmdl_nearnic.so of this version, the link beside the library");
        status = PMIX_ERR_NOT_AVAILABLE;
    }
    pnet_is_open = status == PMIX_SUCCESS;
    return status;
}

static int pnet_close(void)
{
    pnet_is_open = false;
    nearnic_module.close();
    return PMIX_SUCCESS;
}

static int pnet_query(void **module, int *module_priority)
{
    *module = library_is_at_least(7, 0, 0) ? (void *) &pnet_module_7 : &pnet_module_4;
    *module_priority = priority;
    return PMIX_SUCCESS;
}

static int pmdl_open(void) { return library_unsupported() ? PMIX_ERR_NOT_AVAILABLE : PMIX_SUCCESS; }

static int pmdl_query(void **module, int *module_priority)
{
    *module = library_is_at_least(4, 2, 4) ? (void *) &pmdl_module_424 : &pmdl_module_421;
    /* Last, so that the fork hook sees what the programming models' components set. */
    *module_priority = 0;
    pmdl_is_selected = true;
    return PMIX_SUCCESS;
}

/* It has no regular expressions to offer, and always declines. */
static int preg_open(void)
{
    nearnic_module.correct_rank();
    return PMIX_ERR_NOT_AVAILABLE;
}

/* Where a link has become a copy, PMIx loads the library twice, and the halves would not share their state. So the
 * later copy hands out the components of the earlier one, and none of its own code runs. */
static void defer_to_earlier_copy(void)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    if (!program) return;
    const component_t *pnet = dlsym(program, "pmix_mca_pnet_nearnic_component");
    const component_t *pmdl = dlsym(program, "pmix_mca_pmdl_nearnic_component");
    if (pnet && pmdl && !memcmp(&pnet->version, &pmix_mca_pnet_nearnic_component.version, sizeof pnet->version)) {
        pmix_mca_pnet_nearnic_component = *pnet;
        pmix_mca_pmdl_nearnic_component = *pmdl;
    }
    dlclose(program);
}

/* The loader reads the interface version before it calls anything. */
__attribute__((constructor)) static void describe_components(void)
{
    library_find();
#define COMMON .mca_version = {2, 1, 0}, .project = "pmix", .name = "nearnic", .version = {NEARNIC_VERSION}
    pmix_mca_pnet_nearnic_component = (component_t) {
        COMMON,
        .framework = "pnet",
        .framework_version = {library_pnet_interface(), 0, 0},
        .open = pnet_open,
        .close = pnet_close,
        .query = pnet_query,
        .register_parameters = pnet_register,
    };
    pmix_mca_pmdl_nearnic_component = (component_t) {
        COMMON, .framework = "pmdl", .framework_version = {1, 0, 0}, .open = pmdl_open, .query = pmdl_query,
    };
    pmix_mca_preg_nearnic_component = (component_t) {
        COMMON,
        .framework = "preg",
        .framework_version = library_preg_interface(),
        .open = preg_open,
    };
    defer_to_earlier_copy();
}

_Static_assert(sizeof(component_t) <= 512, "src/lib.rs reserves 512 bytes for a component");
