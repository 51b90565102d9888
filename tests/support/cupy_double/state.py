"""What the pretended machine is doing."""

import threading


class _Current(threading.local):
    device = 0
    stream = None
    has_context = False


current = _Current()
DEVICES = 2
# The bytes of each copy to the host, and the source and options of each module, since a test cleared them.
reads = []
modules = []
# The GPUs that have a context, the dtype of each product given to cuBLAS, and the GPU that was current at
# each export through DLPack, whose stream the consumer then waits for.
contexts = set()
products = []
exports = []
# The streams that any thread is capturing.
capturing = set()


def clear():
    for record in (reads, modules, contexts, products, exports):
        record.clear()
    current.device, current.has_context = 0, False


def select(device):
    """Like `cudaSetDevice`, this opens a context."""
    assert 0 <= device < DEVICES
    current.device, current.has_context = device, True
    contexts.add(device)


def wait_for_device(what):
    if capturing:
        raise RuntimeError(f"{what} waits for the whole device, and so spoils a capture in any thread")


def recording():
    """The launches of the graph being captured, if there is one."""
    return current.stream and current.stream.launches


def require_no_capture(what):
    if recording() is not None:
        raise RuntimeError(f"{what} is not allowed during stream capture")
