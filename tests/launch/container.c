/* Stands in for pyxis: a SPANK plugin that changes a task's variables and files before nearnic's turn.
 *
 * CONTAINER_GPU=N replaces the variables by those of an "image". CONTAINER_FLAP=FILE takes a link down between the
 * first task and the others. */
#include <slurm/spank.h>
#include <stdio.h>
#include <unistd.h>

SPANK_PLUGIN(container, 1)

static void enter_image(spank_t spank, const char *gpu)
{
    const char *dropped[] = {"UCX_NET_DEVICES", "NCCL_IB_HCA", "NEARNIC_PORTS", "NEARNIC_WROTE", "SLURM_LOCALID"};
    for (size_t i = 0; i < sizeof dropped / sizeof *dropped; i++) spank_unsetenv(spank, dropped[i]);
    spank_setenv(spank, "CUDA_VISIBLE_DEVICES", gpu, 1);
    spank_setenv(spank, "NCCL_IB_HCA", "from_image", 1);
}

static void flap(spank_t spank, const char *path)
{
    int task = 0;
    spank_get_item(spank, S_TASK_ID, &task);
    if (task == 0) return;
    sleep(1);
    FILE *state = fopen(path, "w");
    if (!state) return;
    fputs("1: DOWN\n", state);
    fclose(state);
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    (void) argc, (void) argv;
    char value[4096];
    if (spank_getenv(spank, "CONTAINER_GPU", value, sizeof value) == ESPANK_SUCCESS) enter_image(spank, value);
    if (spank_getenv(spank, "CONTAINER_FLAP", value, sizeof value) == ESPANK_SUCCESS) flap(spank, value);
    return 0;
}
