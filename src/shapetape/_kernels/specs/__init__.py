"""Kernel specs: what a kernel computes, whatever the back end."""
