"""The primitives that hold graphs: loops, branches and recomputation, with their rules."""
