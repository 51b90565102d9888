"""Native code from shapes and pointers. Knows no tensors."""

from shapetape._kernels.cpu.runtime.threads import get_num_threads, set_num_threads

__all__ = ["get_num_threads", "set_num_threads"]

PUBLIC = tuple(__all__)
