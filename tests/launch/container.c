/* Stands in for pyxis: a SPANK plugin that replaces a task's variables by those of an "image". */
#include <slurm/spank.h>
#include <stddef.h>

SPANK_PLUGIN(container, 1)

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    (void) argc, (void) argv;
    char gpu[16];
    if (spank_getenv(spank, "CONTAINER_GPU", gpu, sizeof gpu) != ESPANK_SUCCESS) return 0;
    const char *dropped[] = {"UCX_NET_DEVICES", "NCCL_IB_HCA", "NEARNIC_PORTS", "NEARNIC_WROTE", "SLURM_LOCALID"};
    for (size_t i = 0; i < sizeof dropped / sizeof *dropped; i++) spank_unsetenv(spank, dropped[i]);
    spank_setenv(spank, "CUDA_VISIBLE_DEVICES", gpu, 1);
    spank_setenv(spank, "NCCL_IB_HCA", "from_image", 1);
    return 0;
}
