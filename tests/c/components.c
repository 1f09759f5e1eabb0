/* The two components that Rust otherwise defines, for a build of the shim as a library of its own. */
#include "../../pmix-shim/private.h"

component_t pmix_mca_pnet_nearnic_component, pmix_mca_pmdl_nearnic_component, pmix_mca_preg_nearnic_component;
