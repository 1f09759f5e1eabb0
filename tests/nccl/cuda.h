// Stand-ins for CUDA's runtime and driver, under which NCCL sets itself up and no kernel runs.
#pragma once

// Reads CUDA_VISIBLE_DEVICES, and makes `device` every thread's first.
void cuda_start(int device);
// A function that succeeds and does nothing, unless NCCL needs more of the one with this name.
void *cuda_stand_in(const char *name);
