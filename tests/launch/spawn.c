/* spawn VARIABLE: rank 0 spawns two more ranks of this program, and each parent and child prints that variable. */
#include <pmix.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words)
{
    bool is_child = count > 2;
    const char *value = getenv(words[1]);
    printf("%s %s\n", is_child ? "child" : "parent", value ? value : "-");
    fflush(stdout);

    pmix_proc_t self;
    if (PMIx_Init(&self, NULL, 0) != PMIX_SUCCESS) return 1;
    if (!is_child && self.rank == 0) {
        pmix_app_t app = {.cmd = words[0], .argv = (char *[]) {words[0], words[1], "child", NULL}, .maxprocs = 2};
        pmix_nspace_t children;
        if (PMIx_Spawn(NULL, 0, &app, 1, children) != PMIX_SUCCESS) return 1;
    }
    /* No parent leaves before the children have started. */
    if (PMIx_Fence(NULL, 0, NULL, 0) != PMIX_SUCCESS) return 1;
    return PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
