/* stall PATH: mounts over a file or folder a FUSE file system that takes every request and answers none, so that not
 * even SIGKILL frees the asker. It prints "mounted", then "asked" for each request, and unmounts on SIGTERM. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *path;
static int device;

static void end(int signal)
{
    (void) signal;
    close(device);
    _exit(umount2(path, MNT_DETACH) != 0);
}

static void greet(const struct fuse_in_header *request)
{
    struct {
        struct fuse_out_header header;
        struct fuse_init_out body;
    } reply = {
        .header = {.len = sizeof reply, .unique = request->unique},
        .body = {.major = FUSE_KERNEL_VERSION,
                 .minor = FUSE_KERNEL_MINOR_VERSION,
                 .max_write = 4096,
                 .flags = FUSE_PARALLEL_DIROPS},
    };
    if (write(device, &reply, sizeof reply) < 0) err(1, "FUSE_INIT");
}

int main(int argc, char **argv)
{
    struct stat status;
    char options[128];
    if (argc != 2) errx(2, "usage: stall PATH");
    path = argv[1];
    if (stat(path, &status) != 0) err(1, "%s", path);
    if ((device = open("/dev/fuse", O_RDWR)) < 0) err(1, "/dev/fuse");
    snprintf(options, sizeof options, "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other", device,
             status.st_mode & S_IFMT);
    if (mount("stall", path, "fuse", 0, options) != 0) err(1, "mount");
    signal(SIGTERM, end);
    for (;;) {
        static union {
            struct fuse_in_header header;
            char bytes[1 << 16];
        } request;
        if (read(device, &request, sizeof request) < 0) err(1, "read");
        if (request.header.opcode == FUSE_INIT) greet(&request.header);
        puts(request.header.opcode == FUSE_INIT ? "mounted" : "asked");
        fflush(stdout);
    }
}
