"""Prints the GPU list, and the ordinals in it that JAX would open."""

import os

import jax

jax.distributed.initialize(coordinator_address="127.0.0.1:29500")
opens = jax.config.values["jax_cuda_visible_devices"]
os.write(1, f"list={os.environ['CUDA_VISIBLE_DEVICES']} opens={opens}\n".encode())
jax.distributed.shutdown()
