"""Captured functions: the graph, what records and evaluates one, and the primitives that hold one."""
