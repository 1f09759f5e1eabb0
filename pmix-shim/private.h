/* What the shim assumes of PMIx's private types. Many installations ship no headers, and one binary serves them
 * all, so these are declared here. tests/c/layout.c holds them to real headers. */
#ifndef NEARNIC_PRIVATE_H
#define NEARNIC_PRIVATE_H

#include <pmix_common.h>

typedef struct {
    int major, minor, release;
} version_t;

/* pmix_mca_base_component_t, MCA 2.1.0 */
typedef struct {
    version_t mca_version;
    char project[16];
    version_t project_version;
    char framework[32];
    version_t framework_version;
    char name[64];
    version_t version;
    int (*open)(void);
    int (*close)(void);
    int (*query)(void **module, int *priority);
    int (*register_parameters)(void);
    char reserved[32];
} component_t;

/* The start of PMIx 7's pmix_mca_base_framework_t. */
typedef struct {
    char *project, *name;
    int major, minor;
} framework_7_t;

enum { NEWEST_PNET_INTERFACE = 3 };

/* pmix_class_t */
typedef struct {
    const char *name;
    void *parent, *construct, *destruct;
    int initialized, depth;
    void *constructors, *destructors;
    size_t size;
} class_t;

/* What follows the pmix_object_t in a list item. */
typedef struct {
    void *next, *previous;
} links_t;

/* What follows the list item in a pmix_kval_t. */
typedef struct {
    char *key;
    pmix_value_t *value;
} kval_t;

enum { VAR_TYPE_STRING = 5, VAR_SOURCE_DEFAULT = 0 };

/* pmix_pnet_module_t. PMIx 7 inserts setup_fork. */
#define PNET_MODULE(SETUP_FORK)                                                                                        \
    struct {                                                                                                           \
        const char *name;                                                                                              \
        void *plane, *init, *finalize;                                                                                 \
        pmix_status_t (*allocate)(void *nspace, pmix_info_t info[], size_t ninfo, void *list);                         \
        pmix_status_t (*setup_local_network)(void *env_cache, pmix_info_t info[], size_t ninfo);                       \
        SETUP_FORK                                                                                                     \
        void *child_finalized, *local_app_finalized;                                                                   \
        void (*deregister_nspace)(void *nspace);                                                                       \
        pmix_status_t (*collect_inventory)(pmix_info_t directives[], size_t ndirs, void *list);                        \
        pmix_status_t (*deliver_inventory)(pmix_info_t info[], size_t ninfo, pmix_info_t dirs[], size_t ndirs);        \
        void *register_fabric, *update_fabric, *deregister_fabric;                                                     \
    }
typedef PNET_MODULE() pnet_module_4_t;
typedef PNET_MODULE(pmix_status_t (*setup_fork)(const pmix_proc_t *proc, char ***env);) pnet_module_7_t;

/* pmix_pmdl_module_t. PMIx 4.2.4 inserts parse_file_envars. */
#define PMDL_MODULE(PARSE_FILE_ENVARS)                                                                                 \
    struct {                                                                                                           \
        const char *name;                                                                                              \
        void *init, *finalize, *harvest_envars;                                                                        \
        PARSE_FILE_ENVARS                                                                                              \
        void *setup_nspace, *setup_nspace_kv;                                                                          \
        pmix_status_t (*register_nspace)(void *nspace);                                                                \
        void *setup_client;                                                                                            \
        pmix_status_t (*setup_fork)(const pmix_proc_t *proc, char ***env, char ***priors);                             \
        void (*deregister_nspace)(void *nspace);                                                                       \
    }
typedef PMDL_MODULE() pmdl_module_421_t;
typedef PMDL_MODULE(void *parse_file_envars;) pmdl_module_424_t;

#endif
