"""NVIDIA's compiler, which needs no GPU."""

# What CuPy adds to the options of every module.
_CUPY_OPTIONS = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space")


def load():
    """CuPy's binding. It finds the library through the real `cupy`, so load it before any stand-in."""
    import cupy  # noqa: F401
    from cupy_backends.cuda.libs import nvrtc

    nvrtc.getVersion()
    return nvrtc


def machine_code(nvrtc, source, options):
    """`source` compiled for an H100. Raises with the compiler's log if it is refused."""
    program = nvrtc.createProgram(source, "module.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*options, *_CUPY_OPTIONS, "-arch=sm_90"))
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)[:3000]) from None
    finally:
        nvrtc.destroyProgram(program)
