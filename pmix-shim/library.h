/* The PMIx library that loaded us: its version, its private layouts and the calls we make into it. */
#ifndef NEARNIC_LIBRARY_H
#define NEARNIC_LIBRARY_H

#include "nearnic.h"
#include "private.h"

/* Finds the library's symbols and version. Calls nothing that needs PMIx to be initialised. */
void library_find(void);
bool library_is_at_least(int major, int minor, int release);
/* The major version that its loader demands of a pnet component. */
int library_pnet_interface(void);
/* The version that it demands of a preg component. One that only declines suits any. */
version_t library_preg_interface(void);
const char *library_version(void);

/* NULL if all is as the shim assumes, or else what is not. The first needs only library_find; the second tries the
 * layouts on a live list. Nothing below may be used unless the first is NULL, nor lists unless
 * both are. */
const char *library_unsupported(void);
const char *library_layout_mismatch(void);

/* Returns the parameter's index. */
int library_register_string(const component_t *component, const char *name, const char *help, char **storage);
/* NULL while the parameter has its default. */
const char *library_given_string(int index);
int library_verbosity(void);
void library_log(const char *line);
/* A server that failed to load its topology carries on with a dangling pointer, and crashes in this call. */
void *library_topology(void);
const char *library_nspace_name(void *nspace);
const char *library_env_cache_name(void *env_cache);
pmix_status_t library_append_kval(void *list, const char *key, const void *data, pmix_data_type_t type);
pmix_status_t library_append_info(void *list, const char *key, const void *data, pmix_data_type_t type);
pmix_status_t library_ask(const nearnic_query_t *query);
bool library_relay(const pmix_proc_t *rank, const char *line);

#endif
