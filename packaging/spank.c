/* Fits the packaged SPANK plugin to one release of Slurm; nearnic-setup compiles it.
 *
 * Slurm loads only a plugin that carries its own version number. This file supplies that number and links to
 * libnearnic_spank.so, where Slurm then finds the hooks. That library was compiled against another release's header,
 * so all that it assumes of the header is checked here first. It has held from Slurm 20.02 to 26.05. */
#include <slurm/spank.h>
#include <stddef.h>

SPANK_PLUGIN(nearnic, 1)

#define ASSUMED(fact) _Static_assert(fact, "this Slurm's spank.h is unknown to this release of nearnic")
#define IS(name, type) __builtin_types_compatible_p(__typeof__(name), type)

ASSUMED(S_CTX_LOCAL == 1 && S_CTX_REMOTE == 2 && S_CTX_ALLOCATOR == 3 && ESPANK_SUCCESS == 0);
ASSUMED(S_JOB_UID == 0 && S_JOB_GID == 1 && S_JOB_ID == 2 && S_JOB_STEPID == 3 && S_JOB_NNODES == 4);
ASSUMED(S_JOB_NODEID == 5 && S_JOB_LOCAL_TASK_COUNT == 6 && S_JOB_TOTAL_TASK_COUNT == 7 && S_JOB_NCPUS == 8);
ASSUMED(S_JOB_ARGV == 9 && S_JOB_ENV == 10 && S_TASK_ID == 11 && S_TASK_GLOBAL_ID == 12);

ASSUMED(sizeof(struct spank_option) == 4 * sizeof(void *) + 2 * sizeof(int));
ASSUMED(offsetof(struct spank_option, name) == 0 && offsetof(struct spank_option, usage) == 2 * sizeof(void *));
ASSUMED(offsetof(struct spank_option, has_arg) == 3 * sizeof(void *));
ASSUMED(offsetof(struct spank_option, cb) == 3 * sizeof(void *) + 2 * sizeof(int));

ASSUMED(IS(spank_f, int(spank_t, int, char **)) && IS(spank_opt_cb_f, int (*)(int, const char *, int)));
ASSUMED(IS(spank_context, spank_context_t(void)));
ASSUMED(IS(spank_option_register, spank_err_t(spank_t, struct spank_option *)));
ASSUMED(IS(spank_get_item, spank_err_t(spank_t, spank_item_t, ...)));
ASSUMED(IS(spank_getenv, spank_err_t(spank_t, const char *, char *, int)));
ASSUMED(IS(spank_setenv, spank_err_t(spank_t, const char *, const char *, int)));
ASSUMED(IS(spank_unsetenv, spank_err_t(spank_t, const char *)));
