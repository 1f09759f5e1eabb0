"""Multiplies matrices with numpy's BLAS, and sums the results over the ranks."""

import numpy as np
from mpi4py import MPI

matrix = np.ones((300, 300))
for _ in range(1500):
    MPI.COMM_WORLD.allreduce(float((matrix @ matrix)[0, 0]))
