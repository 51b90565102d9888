"""What runs a plan: the CPU and CUDA runners, eager mode's kernels, and the memory pool."""
