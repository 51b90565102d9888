"""`compile`: capture a function as a graph, simplify and fuse it, plan its memory, and replay it."""

from shapetape._compiler.jit.compiled import Compiled, compile

PUBLIC = ("Compiled", "compile")

__all__ = ["Compiled", "compile"]
