"""What the CPU kernels add to Numba: explicit vectors, blocks of registers, and a safer cache.

An `intrinsic` here is a function that kernels call and that runs at compile time. It takes the
types of its arguments, and returns its signature with an `emit` function that writes LLVM code.
"""
