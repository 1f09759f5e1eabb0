// A stand-in for libnvidia-ml.so.1, with the two GPUs of samples/mini-2cpu.xml. Each line of the file $GPU_CLIENTS is a
// compute process: its GPU, its id and its MiB.
#include <stdio.h>
#include <stdlib.h>

struct pci {
    char legacy_name[16];
    unsigned domain, bus, device, ids[2];
    char name[32];
};

struct process {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
};

static unsigned buses[] = {0x11, 0x91};

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = 2;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **device)
{
    *device = buses + index;
    return 0;
}

int nvmlDeviceGetPciInfo_v3(unsigned *device, struct pci *pci)
{
    *pci = (struct pci) {.bus = *device};
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v2(unsigned *device, unsigned *count, struct process *processes)
{
    unsigned room = *count, gpu, pid, mib;
    FILE *file = fopen(getenv("GPU_CLIENTS"), "r");
    if (!file) return 999;
    for (*count = 0; *count < room && fscanf(file, "%u %u %u", &gpu, &pid, &mib) == 3;)
        if (buses + gpu == device)
            processes[(*count)++] = (struct process) {pid, (unsigned long long) mib << 20, ~0u, ~0u};
    fclose(file);
    return 0;
}
