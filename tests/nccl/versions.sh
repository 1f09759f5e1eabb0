# The releases of NCCL that the tests run. They are pinned, since rank.c needs a wheel that keeps its symbols.
# shellcheck shell=bash disable=SC2034
recent_nccl=2.32.7
older_nccl=(2.21.5 2.25.1 2.27.5)
