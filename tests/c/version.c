/* Preloaded, makes the real library claim to be another release. */
#include <stdlib.h>

const char *PMIx_Get_version(void) { return getenv("CLAIMED_VERSION"); }
