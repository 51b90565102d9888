#!/usr/bin/env bash
# The quick tests on the oldest versions that pyproject.toml allows, and on the newest Python.
# Without that Python on the path, micromamba installs it from conda-forge.
set -euo pipefail
NEWEST=3.14
home=$PWD/build/machines
export PYTHONPATH=$PWD/src

quick_tests() {
    local name=$1 python=$2
    "$python" -m venv "$home/$name"
    "$python" tests/machines/requirements.py "$name" >"$home/$name/requirements.txt"
    "$home/$name/bin/pip" install -q --no-compile -r "$home/$name/requirements.txt"
    "$home/$name/bin/python" -m pytest -q -o cache_dir="$home/$name/cache" @tests/machines/quick.txt
}

newest_python() {
    if "python$NEWEST" --version >/dev/null 2>&1; then
        command -v "python$NEWEST"
    else
        [ -d "$home/python$NEWEST" ] ||
            micromamba create -qy -p "$home/python$NEWEST" -c conda-forge "python=$NEWEST" >&2
        echo "$home/python$NEWEST/bin/python"
    fi
}

quick_tests oldest "${PYTHON:-python3}" &
oldest=$!
quick_tests newest "$(newest_python)"
wait $oldest
