"""Checking modules on top of a finished run of mypy, which has the libraries loaded already.

Loading their types from the cache is most of a small run. The finished run is used up, so this is for a fork.
"""

import os
from collections.abc import Mapping

from mypy import build
from mypy.modulefinder import BuildSource, BuildSourceSet


def extended(
    finished: build.BuildResult, given: list[BuildSource], contents: Mapping[str, bytes]
) -> build.BuildResult | None:
    """What `build.build` would give, or None if the modules import a library that is not loaded."""
    manager, graph, names = finished.manager, finished.graph, {source.module for source in given}
    if not names.isdisjoint(graph):
        return None
    manager.fscache.read_cache.update(contents)
    manager.source_set = manager.find_module_cache.source_set = BuildSourceSet(given)
    manager.find_module_cache.results.clear()
    loaded, added = set(manager.modules), list[build.State]()
    build.load_graph(given, manager, graph, added)
    needed = {name for state in added for name in (state.id, *state.dependencies)}
    if not needed <= names | loaded:
        return None
    for state in added:
        state.options.cache_dir = os.devnull  # Or mypy would serialise each, only to hash it.
    manager.import_map.update({state.id: state.dependencies_set for state in added})
    for cycle in build.sorted_components_inner(graph, names, build.PRI_INDIRECT):
        build.process_stale_scc(graph, build.SCC(set(cycle)), manager)
    return finished
