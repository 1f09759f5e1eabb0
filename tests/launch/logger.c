/* logger PATH: a datagram socket at PATH that anyone may write to. It prints each message as a line. */
#include <err.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

int main(int argc, char **argv)
{
    static char message[1 << 18];
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (argc != 2) errx(2, "usage: logger PATH");
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
    umask(0);
    int listener = socket(AF_UNIX, SOCK_DGRAM, 0);
    if (bind(listener, (struct sockaddr *) &address, sizeof address) != 0) err(1, "%s", argv[1]);
    for (;;) {
        ssize_t length = recv(listener, message, sizeof message, 0);
        if (length < 0) err(1, "recv");
        printf("%.*s\n", (int) length, message);
        fflush(stdout);
    }
}
