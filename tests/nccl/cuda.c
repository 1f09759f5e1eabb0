#define _GNU_SOURCE
#include "cuda.h"
#include "node.h"
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { INVALID_DEVICE = 101, NOT_SUPPORTED = 801 };
enum { PAGE = 2 << 20 };

static int visible[MAX_GPUS], visible_count, first_device;
static __thread int thread_device = -1;

void cuda_start(int device)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    first_device = device;
    for (char *gpu = list ? strtok(strdup(list), ",") : NULL; gpu; gpu = strtok(NULL, ","))
        visible[visible_count++] = atoi(gpu);
    for (; !list && visible_count < gpu_count(); visible_count++) visible[visible_count] = visible_count;
}

static int answer(int *to, int value)
{
    *to = value;
    return 0;
}

static int point(void **to, void *at)
{
    *to = at;
    return 0;
}

static int succeed(void) { return 0; }
static int refuse(void) { return NOT_SUPPORTED; }
static int say_yes(int *yes) { return answer(yes, 1); }
static int not_capturing(void *stream, int *status) { return answer(status, 0); }
static int version(int *number) { return answer(number, 13000); }
static int count_devices(int *count) { return answer(count, visible_count); }
static int get_device(int *device) { return answer(device, thread_device < 0 ? first_device : thread_device); }
static int set_device(int device)
{
    return device < 0 || device >= visible_count ? INVALID_DEVICE : answer(&thread_device, device);
}
static int new_handle(void **handle) { return point(handle, calloc(1, 64)); }
static const char *error_text(void) { return "stand-in"; }
static int driver_error_text(int error, void **text) { return point(text, "stand-in"); }

static int allocate(void **start, size_t size)
{
    return point(
        start, mmap(NULL, size ? size : 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

static int open_peers_memory(void **start) { return allocate(start, 1ul << 30); }

static int copy(void *to, void *from, size_t size)
{
    memmove(to, from, size);
    return 0;
}

static int granularity(size_t *size)
{
    *size = PAGE;
    return 0;
}

static int address_range(void **start, size_t *size, void *inside)
{
    if (size) *size = PAGE;
    return start ? point(start, inside) : 0;
}

static int export_handle(int *descriptor, uint64_t handle, int type)
{
    enum { AS_DESCRIPTOR = 1 };
    return type == AS_DESCRIPTOR ? answer(descriptor, open("/dev/null", O_RDONLY)) : 0;
}

static int pci_address(char *address, int room, int device)
{
    if (device >= visible_count) return INVALID_DEVICE;
    gpu_address(visible[device], address, room);
    return 0;
}

static int uuid(char *bytes, int device)
{
    memcpy(bytes, (char[16]) {1 + node_number(), visible[device]}, 16);
    return 0;
}

// The start of cudaDeviceProp.
struct properties {
    char name[256], uuid[16], luid[16];
    size_t memory;
    char limits[64];
    int major, minor;
    char more[332];
};

static int properties(struct properties *all, int device)
{
    *all = (struct properties) {.name = "stand-in",
                                .memory = 80ul << 30,
                                .major = compute_capability() / 10,
                                .minor = compute_capability() % 10};
    return uuid(all->uuid, device);
}

static int attribute(int *value, int which, int device)
{
    enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_MEMORY = 97, VIRTUAL_MEMORY = 102, DESCRIPTORS = 103 };
    enum { GPUDIRECT_ON_VIRTUAL_MEMORY = 110, GPUDIRECT = 116, MULTICAST = 132 };
    switch (which) {
    case MULTIPROCESSORS: return answer(value, 132);
    case MAJOR: return answer(value, compute_capability() / 10);
    case MINOR: return answer(value, compute_capability() % 10);
    case SHARED_MEMORY: return answer(value, 227 << 10);
    case MULTICAST: return answer(value, compute_capability() >= 90 && nvlinks());
    default:
        return answer(value, which == VIRTUAL_MEMORY || which == DESCRIPTORS || which == GPUDIRECT_ON_VIRTUAL_MEMORY ||
                                 which == GPUDIRECT);
    }
}

static int entry_point(const char *name, void **function, uint64_t flags, int *status)
{
    if (status) *status = 0;
    return point(function, cuda_stand_in(name));
}

static int entry_point_by_version(const char *name, void **function, unsigned version, uint64_t flags, int *status)
{
    return entry_point(name, function, flags, status);
}

static const struct {
    void *function;
    const char *names;
} stand_ins[] = {
    {allocate, " cudaMalloc cudaHostAlloc cudaMallocHost cudaMallocAsync cudaMallocFromPoolAsync cuMemAddressReserve "},
    {new_handle, " cudaStreamCreateWithFlags cudaStreamCreateWithPriority cudaEventCreate cudaEventCreateWithFlags "},
    {new_handle, " cudaMemPoolCreate cudaGetFuncBySymbol cuMemCreate cuMemImportFromShareableHandle "},
    {new_handle, " cuMemRetainAllocationHandle cuMulticastCreate cuCtxCreate cuCtxGetCurrent "},
    {copy, " cudaMemcpy cudaMemcpyAsync "},
    {point, " cudaHostGetDevicePointer "},
    {answer, " cuDeviceGet "},
    {get_device, " cudaGetDevice cuCtxGetDevice "},
    {set_device, " cudaSetDevice "},
    {count_devices, " cudaGetDeviceCount "},
    {version, " cudaDriverGetVersion cudaRuntimeGetVersion "},
    {pci_address, " cudaDeviceGetPCIBusId "},
    {uuid, " cuDeviceGetUuid "},
    {say_yes, " cudaDeviceCanAccessPeer "},
    {open_peers_memory, " cudaIpcOpenMemHandle "},
    {not_capturing, " cudaStreamIsCapturing cudaStreamGetCaptureInfo "},
    {address_range, " cuMemGetAddressRange "},
    {granularity, " cuMemGetAllocationGranularity cuMulticastGetGranularity "},
    {export_handle, " cuMemExportToShareableHandle "},
    {error_text, " cudaGetErrorString cudaGetErrorName "},
    {driver_error_text, " cuGetErrorString cuGetErrorName "},
    {properties, " cudaGetDeviceProperties "},
    {attribute, " cudaDeviceGetAttribute cuDeviceGetAttribute "},
    {entry_point, " cudaGetDriverEntryPoint "},
    {entry_point_by_version, " cudaGetDriverEntryPointByVersion "},
    {refuse, " cuMemGetHandleForAddressRange "},
};

void *cuda_stand_in(const char *name)
{
    char word[256];
    // Without a suffix such as _v2 or _ptsz.
    snprintf(word, sizeof word, " %.*s ", (int) strcspn(name, "_"), name);
    for (size_t row = 0; row < sizeof stand_ins / sizeof *stand_ins; row++)
        if (strstr(stand_ins[row].names, word)) return stand_ins[row].function;
    return succeed;
}
