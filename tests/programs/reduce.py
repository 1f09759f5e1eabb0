"""Prints a rank's CPUs, and how many ranks took part in a reduction."""

import os

from mpi4py import MPI

cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
os.write(1, f"cpus={cpus} peers={MPI.COMM_WORLD.allreduce(1)}\n".encode())
