"""Native code for the CPU: an LLVM IR builder, kernels written with it, and the thread pool that runs them.

Nothing is imported here, so that llvmlite loads only when something is compiled.
"""
