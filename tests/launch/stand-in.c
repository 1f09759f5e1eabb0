/* Stands in for an MPI library with MPICH's handles and for the CUDA driver. Device memory is out of the CPU's reach,
 * as on a real GPU. STAND_IN says how the MPI behaves: aware, unaware, lying, corrupting, failing, hanging, no-gpu. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int is(const char *behaviour) { return !strcmp(getenv("STAND_IN"), behaviour); }

/* The device's bytes lie just past the pages that its pointer names. */
static char *backing(uint64_t pointer, size_t size) { return (char *) (uintptr_t) pointer + size; }

int cuInit(unsigned flags) { return flags || is("no-gpu") ? 100 : 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = context, device; }
int cuCtxSetCurrent(void *context) { return !context; }
int cuCtxSynchronize(void) { return 0; }

int cuMemAlloc_v2(uint64_t *pointer, size_t size)
{
    char *pages = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *pointer = (uintptr_t) pages;
    return mprotect(pages, size, PROT_NONE);
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) { return !memcpy(backing(to, size), from, size); }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) { return !memcpy(to, backing(from, size), size); }

static int started;
int MPI_Init(int *argc, char ***argv) { return started = 1, argc || argv; }
int MPI_Finalize(void) { return 0; }
int MPIX_Query_cuda_support(void) { return started && !is("unaware"); }

int MPI_Sendrecv(const void *from, int size, int type, int to_rank, int tag, void *to, int room, int to_type,
                 int from_rank, int to_tag, int comm, void *status)
{
    if (size != room || type != 0x4c00010d || to_type != type || comm != 0x44000001 || to_rank != from_rank ||
        tag != to_tag || !status || is("failing"))
        return 13;
    while (is("hanging")) pause();
    if (is("lying")) memcpy(to, from, size);
    memcpy(backing((uintptr_t) to, size), backing((uintptr_t) from, size), size);
    backing((uintptr_t) to, size)[size - 1] ^= is("corrupting");
    return 0;
}
