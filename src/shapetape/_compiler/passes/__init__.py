"""Transformations from a graph to a cheaper graph."""
