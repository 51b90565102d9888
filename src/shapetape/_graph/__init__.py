"""Captured functions: the graph, the tracer that records one, and the interpreter that runs one."""
