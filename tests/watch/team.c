// team ROUNDS: an OpenMP code with a fixed amount of work, whose threads meet at a barrier after every short round.
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    long rounds = argc > 1 ? atol(argv[1]) : 1;
    puts("started");
    fflush(stdout);
    for (long round = 0; round < rounds; round++) {
#pragma omp parallel for
        for (int part = 0; part < 8; part++)
            for (volatile int step = 0; step < 20000; step++) {}
    }
    return 0;
}
