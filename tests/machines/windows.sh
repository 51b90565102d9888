#!/usr/bin/env bash
# The quick tests on Python for Windows, under Wine. It needs micromamba, and Debian's packages wine and
# binutils-mingw-w64-x86-64. It writes only under build/.
set -euo pipefail
VERSION=3.12
home=$PWD/build/machines/windows
export WINEPREFIX=$home/wine WINEDEBUG=-all WINEPATH=Z:$home/python/Library/bin
# NumPy needs Microsoft's own C library, which comes with that Python. Nothing needs .NET, HTML or a debugger.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winedbg.exe="

if [ ! -d "$home/packages" ]; then
    CONDA_OVERRIDE_WIN=10 micromamba create -qy -p "$home/python" --platform win-64 -c conda-forge "python=$VERSION"
    rm "$home/python/DLLs/_wmi.pyd"  # It calls a function that Wine lacks, and `platform` does without it.
    wine winecfg -v win10
    python3 tests/machines/requirements.py >"$home/requirements.txt"
    # pip judges markers by this machine, so it must be told of pytest's need on Windows.
    "${PIP:-pip}" install -q --target "$home/packages" --python-version "$VERSION" --platform win_amd64 \
        --only-binary :all: --no-compile -r "$home/requirements.txt" colorama
fi

# Extensions written in Rust (safetensors, mypy's parser) want a source of random bytes that Wine 8 lacks.
echo 'EXPORTS ProcessPrng=advapi32.SystemFunction036' >"$home/random.def"
x86_64-w64-mingw32-ld -shared -e 0 "$home/random.def" -o "$home/python/bcryptprimitives.dll"

# Wine's console needs pipes on both sides.
true | PYTHONPATH="Z:$PWD/src;Z:$home/packages" wine "$home/python/python.exe" -m pytest -q @tests/machines/quick.txt 2>&1 | cat
