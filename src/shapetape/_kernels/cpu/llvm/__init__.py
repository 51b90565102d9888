"""A builder of LLVM IR, and vector mathematics written with it."""
