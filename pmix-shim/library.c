#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Looked up rather than linked: a missing one must be our message, not the loader's failure. */
static struct {
    const char *(*PMIx_Get_version)(void);
    pmix_status_t (*PMIx_Get_nb)(const pmix_proc_t *, const char *, const pmix_info_t *, size_t, pmix_value_cbfunc_t,
                                 void *);
    pmix_status_t (*PMIx_Log_nb)(const pmix_info_t *, size_t, const pmix_info_t *, size_t, pmix_op_cbfunc_t, void *);
    void *(*PMIx_Info_list_start)(void);
    pmix_status_t (*PMIx_Info_list_add)(void *, const char *, const void *, pmix_data_type_t);
    void (*PMIx_Info_list_release)(void *);
    pmix_status_t (*PMIx_Value_load)(pmix_value_t *, const void *, pmix_data_type_t);
    void (*PMIx_Value_destruct)(pmix_value_t *);
    void (*pmix_class_initialize)(class_t *);
    pmix_status_t (*pmix_hwloc_load_topology)(pmix_topology_t *);
    int (*pmix_mca_base_component_var_register)(const component_t *, const char *, const char *, int, void *);
    int (*pmix_mca_base_var_find)(const char *, const char *, const char *, const char *);
    int (*pmix_mca_base_var_get_value)(int, void *, void *, void *);
    void (*pmix_output)(int, const char *, ...);
    framework_7_t *pmix_pnet_base_framework, *pmix_preg_base_framework;
    class_t *pmix_object_t_class, *pmix_list_item_t_class, *pmix_list_t_class, *pmix_kval_t_class;
    class_t *pmix_infolist_t_class, *pmix_nspace_env_cache_t_class;
    /* The subclass of a list that PMIx_Info_list_start makes from 7.0 on. */
    class_t *info_list_class;
} pmix;

static const char *missing_symbol;
static char version_text[32] = "of unknown version";
static version_t version;
static size_t object_size, item_size, class_offset;

static void *find(void *library, const char *name)
{
    void *symbol = dlsym(library, name);
    if (!symbol && !missing_symbol) missing_symbol = name;
    return symbol;
}

void library_find(void)
{
    /* A host that opened libpmix privately has not put it in the global scope. */
    void *handle = dlsym(RTLD_DEFAULT, "PMIx_Get_version") ? NULL : dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
#define FIND(name) (*(void **) &pmix.name = find(handle ? handle : RTLD_DEFAULT, #name))
    FIND(PMIx_Get_version);
    FIND(PMIx_Get_nb);
    FIND(PMIx_Log_nb);
    FIND(PMIx_Info_list_start);
    FIND(PMIx_Info_list_add);
    FIND(PMIx_Info_list_release);
    FIND(PMIx_Value_load);
    FIND(PMIx_Value_destruct);
    FIND(pmix_class_initialize);
    FIND(pmix_hwloc_load_topology);
    FIND(pmix_mca_base_component_var_register);
    FIND(pmix_mca_base_var_find);
    FIND(pmix_mca_base_var_get_value);
    FIND(pmix_output);
    FIND(pmix_pnet_base_framework);
    FIND(pmix_preg_base_framework);
    FIND(pmix_object_t_class);
    FIND(pmix_list_item_t_class);
    FIND(pmix_list_t_class);
    FIND(pmix_kval_t_class);
    FIND(pmix_infolist_t_class);
    FIND(pmix_nspace_env_cache_t_class);
    pmix.info_list_class = dlsym(handle ? handle : RTLD_DEFAULT, "pmix_ilist_t_class");
    if (!pmix.info_list_class) pmix.info_list_class = pmix.pmix_list_t_class;
    /* Or the host's next dlerror would give that miss as its own. */
    dlerror();
    if (handle) dlclose(handle);

    const char *digits = pmix.PMIx_Get_version ? strpbrk(pmix.PMIx_Get_version(), "0123456789") : NULL;
    if (digits && sscanf(digits, "%3d.%3d.%3d", &version.major, &version.minor, &version.release) == 3)
        snprintf(version_text, sizeof version_text, "%d.%d.%d", version.major, version.minor, version.release);
}

bool library_is_at_least(int major, int minor, int release)
{
    if (version.major != major) return version.major > major;
    return version.minor != minor ? version.minor > minor : version.release >= release;
}

int library_pnet_interface(void)
{
    if (!library_is_at_least(7, 0, 0)) return 1;
    /* Its early snapshots have 2, which differs from 3 only in name. PMIx itself refuses us if it wants any other. */
    return !library_unsupported() && pmix.pmix_pnet_base_framework->major == 2 ? 2 : NEWEST_PNET_INTERFACE;
}

version_t library_preg_interface(void)
{
    if (!library_is_at_least(7, 0, 0) || library_unsupported()) return (version_t) {1, 0, 0};
    return (version_t) {pmix.pmix_preg_base_framework->major, pmix.pmix_preg_base_framework->minor, 0};
}

const char *library_version(void) { return version_text; }

const char *library_unsupported(void)
{
    static char message[96];
    bool known = (version.major == 4 && version.minor == 2 && version.release >= 1) || version.major == 6 ||
                 ((version.major == 5 || version.major == 7) && version.minor == 0);
    if (!known) return "only 4.2.1 to 7.0 are known";
    if (!missing_symbol) return NULL;
    snprintf(message, sizeof message, "it does not export %s", missing_symbol);
    return message;
}

static void *after(void *start, size_t bytes) { return (char *) start + bytes; }

static class_t **class_of(void *object) { return after(object, class_offset); }

/* A list is an object and then a sentinel item; an item is an object and then its links. */
static void *last_item(void *list) { return ((links_t *) after(list, 2 * object_size))->previous; }

static bool classes_have_assumed_sizes(void)
{
    size_t list_size = pmix.pmix_list_t_class->size;
    return item_size >= object_size + sizeof(links_t) && list_size == object_size + item_size + sizeof(size_t) &&
           pmix.pmix_kval_t_class->size == item_size + sizeof(kval_t) &&
           pmix.pmix_infolist_t_class->size == item_size + sizeof(pmix_info_t) &&
           pmix.pmix_nspace_env_cache_t_class->size == item_size + sizeof(void *) + list_size;
}

static bool list_has_assumed_layout(void *list)
{
    /* A debug build's magic number and a mutex may come before the class pointer. */
    class_offset = 0;
    while (*class_of(list) != pmix.info_list_class)
        if ((class_offset += sizeof(void *)) >= object_size) return false;
    if (last_item(list) != after(list, object_size)) return false;
    if (pmix.PMIx_Info_list_add(list, "probe", &(bool) {true}, PMIX_BOOL) != PMIX_SUCCESS) return false;
    pmix_info_t *info = after(last_item(list), item_size);
    return *class_of(last_item(list)) == pmix.pmix_infolist_t_class && !strcmp(info->key, "probe");
}

const char *library_layout_mismatch(void)
{
    object_size = pmix.pmix_object_t_class->size;
    item_size = pmix.pmix_list_item_t_class->size;
    if (!classes_have_assumed_sizes()) return "its private types have unexpected sizes";
    void *list = pmix.PMIx_Info_list_start();
    if (!list) return "it cannot make a list";
    bool as_assumed = list_has_assumed_layout(list);
    pmix.PMIx_Info_list_release(list);
    return as_assumed ? NULL : "its lists have an unexpected layout";
}

int library_register_string(const component_t *component, const char *name, const char *help, char **storage)
{
    return pmix.pmix_mca_base_component_var_register(component, name, help, VAR_TYPE_STRING, storage);
}

/* Where a parameter's value is kept, or NULL if nobody gave it one. */
static void *given_value(int index)
{
    void *storage = NULL;
    int source = VAR_SOURCE_DEFAULT;
    bool found = index >= 0 && pmix.pmix_mca_base_var_get_value(index, &storage, &source, NULL) == PMIX_SUCCESS;
    return found && source != VAR_SOURCE_DEFAULT ? storage : NULL;
}

const char *library_given_string(int index)
{
    char **value = given_value(index);
    return value ? *value : NULL;
}

int library_verbosity(void)
{
    const int *level = given_value(pmix.pmix_mca_base_var_find("pmix", "pnet", "base", "verbose"));
    return level ? *level : 0;
}

void library_log(const char *line) { pmix.pmix_output(0, "pnet:nearnic: %s", line); }

void *library_topology(void)
{
    /* PMIx_Load_topology would deadlock during open. Naming the source leaves no string whose owner varies. */
    pmix_topology_t topology = {.source = "hwloc"};
    return pmix.pmix_hwloc_load_topology(&topology) == PMIX_SUCCESS ? topology.topology : NULL;
}

const char *library_nspace_name(void *nspace) { return nspace ? *(char **) after(nspace, item_size) : NULL; }

const char *library_env_cache_name(void *env_cache)
{
    return env_cache ? library_nspace_name(*(void **) after(env_cache, item_size)) : NULL;
}

pmix_status_t library_append_info(void *list, const char *key, const void *data, pmix_data_type_t type)
{
    return pmix.PMIx_Info_list_add(list, key, data, type);
}

/* Appending is inline code in PMIx, so let it append an info that owns nothing, and make that item a kval. */
pmix_status_t library_append_kval(void *list, const char *key, const void *data, pmix_data_type_t type)
{
    kval_t kval = {strdup(key), calloc(1, sizeof(pmix_value_t))};
    pmix_status_t status = kval.key && kval.value ? pmix.PMIx_Value_load(kval.value, data, type) : PMIX_ERR_NOMEM;
    if (status == PMIX_SUCCESS) {
        status = pmix.PMIx_Info_list_add(list, key, &(bool) {true}, PMIX_BOOL);
        if (status != PMIX_SUCCESS) pmix.PMIx_Value_destruct(kval.value);
    }
    if (status != PMIX_SUCCESS) {
        free(kval.key);
        free(kval.value);
        return status;
    }
    pmix.pmix_class_initialize(pmix.pmix_kval_t_class);
    *class_of(last_item(list)) = pmix.pmix_kval_t_class;
    *(kval_t *) after(last_item(list), item_size) = kval;
    return PMIX_SUCCESS;
}

/* No known release frees the value after this callback. A vendor's backport may, and a leak is the lesser harm. */
static void on_value(pmix_status_t status, pmix_value_t *value, void *query)
{
    nearnic_module.answer(query, status == PMIX_SUCCESS ? value : NULL);
    free(query);
}

/* PRRTE keeps its parameters among PMIx's. */
static const char *prrte_parameter(const char *framework, const char *component, const char *name)
{
    return library_given_string(pmix.pmix_mca_base_var_find("prte", framework, component, name));
}

static pmix_status_t answer_now(const nearnic_query_t *query, const char *text)
{
    nearnic_module.answer(query, text ? &(pmix_value_t) {PMIX_STRING, {.string = (char *) text}} : NULL);
    return PMIX_SUCCESS;
}

pmix_status_t library_ask(const nearnic_query_t *query)
{
    if (!strcmp(query->key, NEARNIC_AGENT_KEY)) return answer_now(query, prrte_parameter("odls", "base", "exec_agent"));
    if (!strcmp(query->key, NEARNIC_DEFAULT_BINDING_KEY))
        return answer_now(query, prrte_parameter("hwloc", "default", "binding_policy"));
    static const pmix_info_t directives[] = {
        /* Without it, the server would wait for a value that no one will ever put. */
        {.key = PMIX_OPTIONAL, .value = {.type = PMIX_BOOL, .data.flag = true}},
        /* Without it, PMIx 4.2 looks for a rank's host by waiting for its progress thread, which may be this one. */
        {.key = PMIX_JOB_INFO, .value = {.type = PMIX_BOOL, .data.flag = true}},
    };
    size_t count = strcmp(query->key, PMIX_HOSTNAME) ? 1 : 2;
    nearnic_query_t *kept = malloc(sizeof *kept);
    if (!kept) return PMIX_ERR_NOMEM;
    *kept = *query;
    pmix_status_t status = pmix.PMIx_Get_nb(&kept->proc, kept->key, directives, count, on_value, kept);
    if (status != PMIX_SUCCESS) free(kept);
    return status;
}

static void on_logged(pmix_status_t status, void *message)
{
    (void) status;
    free(message);
}

/* PRRTE's daemons have no stderr that the user sees, but pass on what is logged. Before PMIx 5 the call runs on the
 * caller's thread, which is not safe here.
 *
 * Nothing is logged in a rank's name: PMIx 5 and 6 add a NUL to the line, and would put it before that rank's next
 * output, on any stream. Under prterun the line is the daemon's own, and so stays out of the files of `--output`. A
 * persistent DVM sends prun only what comes from its job, so there it is the job's, and no rank's. */
bool library_relay(const pmix_proc_t *rank, const char *line)
{
    bool in_daemon = !strcmp(program_invocation_short_name, "prted") || !strcmp(program_invocation_short_name, "prte");
    if (!in_daemon || !library_is_at_least(5, 0, 0)) return false;
    struct {
        pmix_info_t data, directives[2];
        pmix_proc_t source;
        char line[];
    } *message = malloc(sizeof *message + strlen(line) + 1);
    if (!message) return false;
    message->source = *rank;
    message->source.rank = PMIX_RANK_UNDEF;
    message->data = (pmix_info_t) {PMIX_LOG_STDERR, 0, {PMIX_STRING, {.string = strcpy(message->line, line)}}};
    message->directives[0] = (pmix_info_t) {PMIX_LOG_ONCE, 0, {PMIX_BOOL, {.flag = true}}};
    message->directives[1] = (pmix_info_t) {PMIX_LOG_SOURCE, 0, {PMIX_PROC, {.proc = &message->source}}};
    bool under_prterun = !strncmp(rank->nspace, "prterun-", strlen("prterun-"));
    size_t directives = under_prterun ? 1 : 2;
    bool sent =
        pmix.PMIx_Log_nb(&message->data, 1, message->directives, directives, on_logged, message) == PMIX_SUCCESS;
    if (!sent) free(message);
    return sent;
}
