"""From a graph to kernels: lowering rules, fusion, the schedule and the memory plan."""
