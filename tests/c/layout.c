/* Holds the shim's assumptions to PMIx's private headers. It is only compiled. */
#include "src/include/pmix_config.h"

#include "src/include/pmix_globals.h"
#include "src/mca/base/pmix_mca_base_framework.h"
#include "src/mca/base/pmix_mca_base_var.h"
#include "src/mca/pmdl/pmdl.h"
#include "src/mca/pnet/pnet.h"
#include "src/util/pmix_error.h"

#include "../../pmix-shim/private.h"
#include "nearnic.h"

#include <stddef.h>

#define HOLDS(condition) _Static_assert(condition, #condition)
#define SAME(ours, our_member, theirs, their_member) HOLDS(offsetof(ours, our_member) == offsetof(theirs, their_member))

HOLDS(NEARNIC_DECLINE == PMIX_ERR_TAKE_NEXT_OPTION);
HOLDS((int) VAR_TYPE_STRING == (int) PMIX_MCA_BASE_VAR_TYPE_STRING);
HOLDS((int) VAR_SOURCE_DEFAULT == (int) PMIX_MCA_BASE_VAR_SOURCE_DEFAULT);
HOLDS(sizeof(pmix_mca_base_var_source_t) == sizeof(int));
HOLDS(PMIX_RANK_WILDCARD == UINT32_MAX - 1);

HOLDS(sizeof(component_t) == sizeof(pmix_mca_base_component_t));
SAME(component_t, project, pmix_mca_base_component_t, pmix_mca_project_name);
SAME(component_t, framework, pmix_mca_base_component_t, pmix_mca_type_name);
SAME(component_t, framework_version, pmix_mca_base_component_t, pmix_mca_type_major_version);
SAME(component_t, name, pmix_mca_base_component_t, pmix_mca_component_name);
SAME(component_t, open, pmix_mca_base_component_t, pmix_mca_open_component);
SAME(component_t, close, pmix_mca_base_component_t, pmix_mca_close_component);
SAME(component_t, query, pmix_mca_base_component_t, pmix_mca_query_component);
SAME(component_t, register_parameters, pmix_mca_base_component_t, pmix_mca_register_component_params);

SAME(class_t, size, pmix_class_t, cls_sizeof);
HOLDS(offsetof(pmix_list_t, pmix_list_sentinel) == sizeof(pmix_object_t));
HOLDS(offsetof(pmix_list_item_t, pmix_list_prev) == sizeof(pmix_object_t) + offsetof(links_t, previous));
HOLDS(offsetof(pmix_kval_t, key) == sizeof(pmix_list_item_t) + offsetof(kval_t, key));
HOLDS(offsetof(pmix_kval_t, value) == sizeof(pmix_list_item_t) + offsetof(kval_t, value));
HOLDS(offsetof(pmix_infolist_t, info) == sizeof(pmix_list_item_t));
HOLDS(offsetof(pmix_namespace_t, nspace) == sizeof(pmix_list_item_t));
HOLDS(offsetof(pmix_nspace_env_cache_t, ns) == sizeof(pmix_list_item_t));

#if PMIX_VERSION_MAJOR >= 7
HOLDS(offsetof(pmix_ilist_t, super) == 0);
SAME(framework_7_t, major, pmix_mca_base_framework_t, framework_type_major_version);
HOLDS(PMIX_MCA_pnet_MAJOR_VERSION == NEWEST_PNET_INTERFACE && PMIX_MCA_pnet_MINOR_VERSION == 0);
HOLDS(PMIX_MCA_pmdl_MAJOR_VERSION == 1 && PMIX_MCA_pmdl_MINOR_VERSION == 0);
typedef pnet_module_7_t pnet_t;
SAME(pnet_t, setup_fork, pmix_pnet_module_t, setup_fork);
#else
typedef pnet_module_4_t pnet_t;
#endif
HOLDS(sizeof(pnet_t) == sizeof(pmix_pnet_module_t));
SAME(pnet_t, allocate, pmix_pnet_module_t, allocate);
SAME(pnet_t, setup_local_network, pmix_pnet_module_t, setup_local_network);
SAME(pnet_t, deregister_nspace, pmix_pnet_module_t, deregister_nspace);
SAME(pnet_t, collect_inventory, pmix_pnet_module_t, collect_inventory);
SAME(pnet_t, deliver_inventory, pmix_pnet_module_t, deliver_inventory);

#if PMIX_NUMERIC_VERSION >= 0x00040204
typedef pmdl_module_424_t pmdl_t;
#else
typedef pmdl_module_421_t pmdl_t;
#endif
HOLDS(sizeof(pmdl_t) == sizeof(pmix_pmdl_module_t));
SAME(pmdl_t, register_nspace, pmix_pmdl_module_t, register_nspace);
SAME(pmdl_t, setup_fork, pmix_pmdl_module_t, setup_fork);
SAME(pmdl_t, deregister_nspace, pmix_pmdl_module_t, deregister_nspace);
