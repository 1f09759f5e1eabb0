// Stands in for libnvidia-ml.so.1: the node's GPUs, each with its links to an NVSwitch. A handle is the index plus 1.
#include "node.h"
#include <stdint.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };
enum { FIELD_LINK_COUNT = 91, FIELD_LINK_STATE = 165 };
enum { REMOTE_IS_SWITCH = 2 };

struct pci_info {
    char legacy_address[16];
    unsigned domain, bus, device, id, subsystem;
};

struct field {
    unsigned id, scope;
    int64_t time, latency;
    int type, result;
    uint64_t value;
};

static int answer(unsigned *to, unsigned value)
{
    *to = value;
    return 0;
}

static struct pci_info parse_address(const char *address)
{
    struct pci_info info = {0};
    sscanf(address, "%x:%x:%x", &info.domain, &info.bus, &info.device);
    return info;
}

static struct pci_info place_of(long handle)
{
    char address[16];
    gpu_address(handle - 1, address, sizeof address);
    return parse_address(address);
}

static unsigned attribute(long handle, const char *name)
{
    char address[16], path[128];
    gpu_address(handle - 1, address, sizeof address);
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/%s", address, name);
    return strtoul(first_line(path), NULL, 0);
}

int nvmlInit(void) { return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int error) { return "stand-in"; }
int nvmlDeviceGetCount(unsigned *count) { return answer(count, gpu_count()); }
int nvmlDeviceGetCount_v2(unsigned *count) { return answer(count, gpu_count()); }
int nvmlDeviceGetIndex(long handle, unsigned *index) { return answer(index, handle - 1); }
int nvmlDeviceGetP2PStatus(long one, long other, int kind, unsigned *status) { return answer(status, 0); }
int nvmlDeviceGetNvLinkState(long handle, int link, unsigned *on) { return answer(on, link < nvlinks()); }
int nvmlDeviceGetNvLinkCapability(long handle, int link, int which, unsigned *has)
{
    return answer(has, link < nvlinks());
}
int nvmlDeviceGetNvLinkRemoteDeviceType(long handle, int link, unsigned *type)
{
    return answer(type, REMOTE_IS_SWITCH);
}
int nvmlDeviceGetCurrPcieLinkWidth(long handle, unsigned *width)
{
    return answer(width, attribute(handle, "current_link_width"));
}

int nvmlDeviceGetCurrPcieLinkGeneration(long handle, unsigned *generation)
{
    unsigned transfers = attribute(handle, "current_link_speed");
    return answer(generation, transfers >= 64 ? 6 : transfers >= 32 ? 5 : transfers >= 16 ? 4 : 3);
}

int nvmlDeviceGetHandleByIndex(unsigned index, long *handle)
{
    *handle = index + 1;
    return 0;
}

int nvmlDeviceGetHandleByPciBusId(const char *address, long *handle)
{
    struct pci_info wanted = parse_address(address);
    for (*handle = 1; *handle <= gpu_count(); ++*handle) {
        struct pci_info own = place_of(*handle);
        if (!memcmp(&own, &wanted, sizeof own)) return 0;
    }
    return NOT_FOUND;
}

int nvmlDeviceGetCudaComputeCapability(long handle, unsigned *major, unsigned *minor)
{
    *major = compute_capability() / 10;
    return answer(minor, compute_capability() % 10);
}

// A virtual machine shows an NVSwitch so.
int nvmlDeviceGetNvLinkRemotePciInfo(long handle, int link, struct pci_info *info)
{
    strcpy(info->legacy_address, "FFFFFFF:FFFF:FF");
    return 0;
}

int nvmlDeviceGetFieldValues(long handle, int count, struct field *fields)
{
    for (struct field *field = fields; field < fields + count; field++) {
        field->result = field->id == FIELD_LINK_STATE || field->id == FIELD_LINK_COUNT ? 0 : NOT_SUPPORTED;
        field->value = field->id == FIELD_LINK_STATE ? (int) field->scope < nvlinks() : nvlinks();
    }
    return 0;
}

int nvmlDeviceGetPciInfo_v3(long handle, struct pci_info *info)
{
    *info = place_of(handle);
    info->id = attribute(handle, "device") << 16 | attribute(handle, "vendor");
    return 0;
}
