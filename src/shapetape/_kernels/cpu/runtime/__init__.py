"""Threads, linking, and every read of a CPython or NumPy struct."""
