// The pretend node, as start-rank describes it to the stand-ins.
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_GPUS 32
#define PCI_ADDRESS_LENGTH 12

static inline int number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? atoi(text) : 0;
}

static inline int node_number(void) { return number_in("STAND_IN_NODE"); }
static inline int nvlinks(void) { return number_in("STAND_IN_NVLINKS"); }
// As in 90 for sm_90.
static inline int compute_capability(void) { return number_in("STAND_IN_CAPABILITY"); }

// STAND_IN_GPUS is their PCI addresses in order, between commas.
static inline int gpu_count(void) { return (strlen(getenv("STAND_IN_GPUS")) + 1) / (PCI_ADDRESS_LENGTH + 1); }

static inline void gpu_address(int gpu, char *address, size_t room)
{
    snprintf(address, room, "%.*s", PCI_ADDRESS_LENGTH, getenv("STAND_IN_GPUS") + gpu * (PCI_ADDRESS_LENGTH + 1));
}

// The first line of a file, or "" if there is none. It lasts until this thread's next call.
static inline const char *first_line(const char *path)
{
    static __thread char line[128];
    FILE *file = fopen(path, "r");
    if (!file || !fgets(line, sizeof line, file)) line[0] = 0;
    if (file) fclose(file);
    return line;
}
