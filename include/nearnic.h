/* The C ABI of libnearnic.so: the module that Rust exports, and the services its host gives back.
 *
 * docs/embedding.md has a first program. The rules of this boundary (NULL, ownership, threads, failure) are in
 * docs/hosts.md. Later releases only append members. */
#ifndef NEARNIC_H
#define NEARNIC_H

#include <pmix_common.h>

#define NEARNIC_ABI_VERSION 1
/* Upstream's key, so that either component can be at either end. */
#define NEARNIC_BLOB_KEY "pmix.pnet.nvd.blob"
#define NEARNIC_INVENTORY_KEY "nearnic.inventory"
#define NEARNIC_ADDRESSES_KEY "nearnic.addresses"
/* Asked of the host like PMIx's own keys, and answered with strings: the command through which the launcher starts each
 * rank, and the binding policy that the site has made the launcher's default. */
#define NEARNIC_AGENT_KEY "nearnic.exec_agent"
#define NEARNIC_DEFAULT_BINDING_KEY "nearnic.default_binding"

/* PMIX_ERR_TAKE_NEXT_OPTION, which is in no public header. */
#define NEARNIC_DECLINE (-1366)

/* PMIx 6's pmix_device_t, which older headers lack. */
#define NEARNIC_PMIX_DEVICE 70
typedef struct {
    char *uuid;
    char *osname;
    uint64_t type;
} nearnic_device_t;

/* One question to the host's store; the answer brings it back. */
typedef struct {
    pmix_proc_t proc;
    const char *key; /* static */
    uint64_t serial;
} nearnic_query_t;

typedef struct {
    uint32_t abi_version;
    /* An hwloc_topology_t, read during open only. */
    void *topology;
    /* 0 is quiet, 1 says what each hook did, 5 and more gives details. */
    int verbosity;
    void (*log)(const char *line);
    /* The value of MCA parameter pnet_nearnic_NAME, or NULL if nobody gave one: a default would hide the site file's.
     */
    const char *(*parameter)(const char *name);
    /* Append a copy to the list that allocate, or collect_inventory, was given. */
    pmix_status_t (*append_allocation)(void *list, const char *key, const void *data, pmix_data_type_t type);
    pmix_status_t (*append_inventory)(void *list, const char *key, const void *data, pmix_data_type_t type);
    /* Starts a look-up and returns. On success, module->answer follows once, on any thread. */
    pmix_status_t (*ask)(const nearnic_query_t *query);
    /* Optional. Sends a line to the stderr of that rank's user; false if this process's own stderr is the way. */
    bool (*relay)(const pmix_proc_t *rank, const char *line);
} nearnic_host_t;

typedef void (*nearnic_parameter_fn)(const char *name, const char *default_value, const char *help);

typedef struct {
    uint32_t abi_version;
    /* Calls `each` for every parameter. Works while closed. */
    void (*list_parameters)(nearnic_parameter_fn each);
    /* PMIX_ERR_NOT_AVAILABLE declines. */
    pmix_status_t (*open)(const nearnic_host_t *host, int *priority);
    void (*close)(void);

    /* These three return NEARNIC_DECLINE when they have nothing to do. */
    pmix_status_t (*allocate)(const char *nspace, const pmix_info_t info[], size_t ninfo, void *list);
    pmix_status_t (*setup_local_network)(const char *nspace, const pmix_info_t info[], size_t ninfo);
    pmix_status_t (*setup_fork)(const pmix_proc_t *proc, char ***env);

    /* These two always succeed, since an error would end every component's turn. */
    pmix_status_t (*collect_inventory)(void *list);
    pmix_status_t (*deliver_inventory)(const pmix_info_t info[], size_t ninfo);

    void (*register_nspace)(const char *nspace);
    void (*deregister_nspace)(const char *nspace);
    /* `value` is NULL when the store has none. */
    void (*answer)(const nearnic_query_t *query, const pmix_value_t *value);

    /* For a rank, not a server: corrects this process's own variables, if they hold a NEARNIC_NODE that is meant for
     * it. Works while closed. */
    void (*correct_rank)(void);
    /* As open, for a host that may crash when it is asked for its topology. host->topology is not read. A child
     * process calls `topology` first, and this one only if the child survived. */
    pmix_status_t (*open_asking)(const nearnic_host_t *host, void *(*topology)(void), int *priority);
    /* The part of setup_fork that upstream's pnet/nvd has: the forwarded variables, and its lists under compat=nvd. It
     * is for a host that calls setup_fork later, once the rank's environment is complete. */
    pmix_status_t (*begin_fork)(const pmix_proc_t *proc, char ***env);
} nearnic_module_t;

extern const nearnic_module_t nearnic_module;

#endif
