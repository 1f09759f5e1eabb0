/* The part of PMIx's standard ABI that the shim and nearnic.h use. It stands in for PMIx's own header, so that a build
 * needs none installed. tests/abi.rs holds it to the real one. */
#ifndef NEARNIC_PMIX_ABI_H
#define NEARNIC_PMIX_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PMIX_SUCCESS 0
#define PMIX_ERR_NOMEM (-32)
#define PMIX_ERR_NOT_AVAILABLE (-64)

#define PMIX_BOOL 1
#define PMIX_STRING 3
#define PMIX_PROC 22
#define PMIX_RANK_UNDEF UINT32_MAX

#define PMIX_HOSTNAME "pmix.hname"
#define PMIX_JOB_INFO "pmix.job.info"
#define PMIX_LOG_ONCE "pmix.log.once"
#define PMIX_LOG_SOURCE "pmix.log.source"
#define PMIX_LOG_STDERR "pmix.log.stderr"
#define PMIX_OPTIONAL "pmix.optional"

typedef int pmix_status_t;
typedef uint16_t pmix_data_type_t;

typedef struct {
    char nspace[256];
    uint32_t rank;
} pmix_proc_t;

typedef struct {
    pmix_data_type_t type;
    union {
        bool flag;
        char *string;
        pmix_proc_t *proc;
        void *largest_member[3];
    } data;
} pmix_value_t;

typedef struct {
    char key[512];
    uint32_t flags;
    pmix_value_t value;
} pmix_info_t;

typedef struct {
    char *source;
    void *topology;
} pmix_topology_t;

typedef void (*pmix_op_cbfunc_t)(pmix_status_t status, void *data);
typedef void (*pmix_value_cbfunc_t)(pmix_status_t status, pmix_value_t *value, void *data);

#endif
