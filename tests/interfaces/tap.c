/* tap NAME MBPS: makes a tap that claims this speed. A child holds it open, since it has no carrier otherwise. */
#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static void check(int result, const char *what)
{
    if (result >= 0) return;
    perror(what);
    exit(1);
}

int main(int argc, char **argv)
{
    if (argc != 3) return 2;
    struct ifreq request = {.ifr_flags = IFF_TAP};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", argv[1]);
    check(ioctl(open("/dev/net/tun", O_RDWR), TUNSETIFF, &request), "/dev/net/tun");
    int control = socket(AF_INET, SOCK_DGRAM, 0);
    request.ifr_flags = IFF_UP;
    check(ioctl(control, SIOCSIFFLAGS, &request), "switching it on");
    struct ethtool_cmd settings = {.cmd = ETHTOOL_SSET, .duplex = DUPLEX_FULL};
    ethtool_cmd_speed_set(&settings, atoi(argv[2]));
    request.ifr_data = &settings;
    check(ioctl(control, SIOCETHTOOL, &request), "setting its speed");
    if (fork() == 0) {
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        pause();
    }
    return 0;
}
