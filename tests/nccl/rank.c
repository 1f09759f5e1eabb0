// One rank of a real NCCL job without a GPU: rank NCCL_FOLDER RANK RANKS CUDA_DEVICE, in a folder that the ranks share.
//
// NCCL links CUDA's runtime statically, where LD_PRELOAD cannot reach it. But NVIDIA's wheel keeps its symbols, so this
// process makes each entry point in its own copy jump to a stand-in. That is written for x86-64.
#define _GNU_SOURCE
#include "cuda.h"
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    char bytes[128];
} JobId;

// NCCL spins while it waits. These replace libc's, so that many ranks can share two cores.
static long sleep_if_early(long result)
{
    if (result < 0 && errno == EAGAIN) {
        usleep(2000);
        errno = EAGAIN;
    }
    return result;
}

ssize_t recv(int socket, void *to, size_t size, int flags)
{
    return sleep_if_early(syscall(SYS_recvfrom, socket, to, size, flags, 0, 0));
}
int accept(int socket, void *from, void *size) { return sleep_if_early(syscall(SYS_accept, socket, from, size)); }
int sched_yield(void) { return usleep(2000); }

int poll(void *descriptors, unsigned long count, int ms)
{
    struct timespec limit = {ms / 1000, ms ? ms % 1000 * 1000000 : 2000000};
    return syscall(SYS_ppoll, descriptors, count, ms < 0 ? NULL : &limit, NULL, 0);
}

// Each rank reserves 70 MB of shared memory, and touches little of it.
int fallocate(int file, int mode, off_t start, off_t length) { return mode ? -1 : ftruncate(file, start + length); }

static void redirect(unsigned char *entry, void *to)
{
    if (mprotect((void *) ((uintptr_t) entry & ~4095ul), 8192, PROT_READ | PROT_WRITE | PROT_EXEC)) err(1, "mprotect");
    // mov $to, %rax; jmp *%rax
    memcpy(entry, "\x48\xb8", 2);
    memcpy(entry + 2, &to, 8);
    memcpy(entry + 10, "\xff\xe0", 2);
}

static void *load_nccl(const char *folder)
{
    char path[4096], name[200];
    struct link_map *map;
    uintptr_t offset;
    snprintf(path, sizeof path, "%s/libnccl.so.2", folder);
    void *nccl = dlopen(path, RTLD_NOW);
    if (!nccl || dlinfo(nccl, RTLD_DI_LINKMAP, &map)) errx(1, "%s", dlerror());
    snprintf(path, sizeof path, "%s/symbols", folder);
    FILE *symbols = fopen(path, "r");
    if (!symbols) err(1, "%s", path);
    while (fscanf(symbols, "%lx %*s %199s", &offset, name) == 2)
        redirect((void *) (map->l_addr + offset), cuda_stand_in(name));
    fclose(symbols);
    return nccl;
}

static void await_file(const char *path)
{
    while (access(path, F_OK)) usleep(20000);
}

static JobId share_id(void *nccl, int rank)
{
    JobId id;
    FILE *file;
    if (rank == 0) {
        int (*make_id)(JobId *) = dlsym(nccl, "ncclGetUniqueId");
        if (make_id(&id) || !(file = fopen("id.new", "w")) || !fwrite(&id, sizeof id, 1, file) || fclose(file) ||
            rename("id.new", "id"))
            errx(1, "cannot share the job's id");
    }
    await_file("id");
    if (!(file = fopen("id", "r")) || !fread(&id, sizeof id, 1, file)) errx(1, "cannot read the job's id");
    fclose(file);
    return id;
}

// A rank's proxy thread serves its peers until they too are connected.
static void barrier(int rank, int ranks)
{
    char path[32];
    snprintf(path, sizeof path, "connected.%d", rank);
    if (mkdir(path, 0700)) err(1, "%s", path);
    for (int peer = 0; peer < ranks; peer++) {
        snprintf(path, sizeof path, "connected.%d", peer);
        await_file(path);
    }
}

int main(int count, char **arguments)
{
    if (count != 5) errx(2, "usage: rank NCCL_FOLDER RANK RANKS CUDA_DEVICE");
    int rank = atoi(arguments[2]), ranks = atoi(arguments[3]);
    cuda_start(atoi(arguments[4]));
    void *nccl = load_nccl(arguments[1]), *communicator;
    int (*connect_rank)(void **, int, JobId, int) = dlsym(nccl, "ncclCommInitRank");
    int result = connect_rank(&communicator, ranks, share_id(nccl, rank), rank);
    printf("\nncclCommInitRank: %d\n", result);
    fflush(stdout);
    if (result == 0) barrier(rank, ranks);
    _exit(result != 0);
}
