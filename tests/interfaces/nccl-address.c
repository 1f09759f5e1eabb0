/* nccl-address LIBRARY: has NCCL choose the address on which it starts, which needs no GPU. NCCL_DEBUG=INFO prints it.
 */
#include <dlfcn.h>

int main(int argc, char **argv)
{
    char id[128];
    void *nccl = argc == 2 ? dlopen(argv[1], RTLD_LAZY) : 0;
    int (*get_unique_id)(void *) = nccl ? dlsym(nccl, "ncclGetUniqueId") : 0;
    return get_unique_id ? get_unique_id(id) : 2;
}
