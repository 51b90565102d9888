#!/usr/bin/env bash
# The quick tests on an emulated 64-bit Arm processor. It needs Debian and its package qemu-user-static.
# Debian's Python for Arm and the wheels are unpacked under build/, so nothing is installed on the system.
set -euo pipefail
home=$PWD/build/machines/arm
root=$home/root

if [ ! -x "$root/usr/bin/python3" ]; then
    mkdir -p "$home"/{lists,cache/archives}/partial
    touch "$home/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Dir::Cache="$home/cache"
        -o Dir::State::lists="$home/lists" -o Dir::State::status="$home/status" -o Debug::NoLocking=1
        -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6
    for package in "$home"/cache/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
fi

# The tests start other Pythons through sys.executable, which must therefore be the emulator too.
cat >"$home/python" <<END
#!/bin/sh
PYTHONHOME="$root/usr" exec qemu-aarch64-static -cpu neoverse-n1 -L "$root" -0 "$home/python" "$root/usr/bin/python3" "\$@"
END
chmod +x "$home/python"

"$home/python" tests/machines/requirements.py >"$home/requirements.txt"
version=$("$home/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
[ -d "$home/packages" ] || "${PIP:-pip}" install -q --target "$home/packages" --python-version "$version" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: -r "$home/requirements.txt"

PYTHONPATH=$PWD/src:$home/packages "$home/python" -m pytest -q @tests/machines/quick.txt
