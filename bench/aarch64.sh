#!/usr/bin/env bash
# Builds the kernels for aarch64, and checks them under emulation: the oracle tests, and a replay of runs
# that were made on this machine.
#
#   bench/aarch64.sh WORK_FOLDER
#
# It needs Debian 12 with qemu-user-static, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross, and the project's .venv.
# It writes only to WORK_FOLDER, and reuses the packages that it finds there.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
python=$project/.venv/bin/python
mkdir -p "${1:?give a work folder}" && cd "$1"
work=$PWD

if [ ! -d root ]; then
    mkdir -p state/lists/partial cache/archives/partial && touch state/status
    apt=(apt-get -qy -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::Cache="$work/cache"
        -o Dir::State="$work/state" -o Dir::State::status="$work/state/status")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3.11 libpython3.11-dev libstdc++6
    for package in cache/archives/*.deb; do dpkg -x "$package" root; done
fi
if [ ! -d site ]; then
    "$python" -m pip install -q --target site --only-binary :all: --python-version 3.11 \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        paho-mqtt click cloudpickle numpy platformdirs pydantic pytest pytest-asyncio rich scipy
fi

# One tree in the installed shape, with the kernels of both processors side by side.
cd "$(mktemp -d "$work/tree.XXXX")"
cp -r "$project"/{rtpace,tests,pyproject.toml} .
cp -r "$project"/{sim,cython_ext} rtpace/
# The flags of pyproject.toml, and the -fwrapv that Debian's Python adds.
flags=(-shared -fPIC -O3 -fwrapv -ffp-contract=off -fno-math-errno)
for module in rtpace/cython_ext/{kernels,dynamics}; do
    "$python" -m cython "$module.pyx"
    aarch64-linux-gnu-gcc "${flags[@]}" -I"$work/root/usr/include/python3.11" -idirafter "$work/root/usr/include" \
        "$module.c" -o "$module.cpython-311-aarch64-linux-gnu.so"
done

emulated() {
    PYTHONPATH=$work/site qemu-aarch64-static -cpu cortex-a72 -L "$work/root" "$work/root/usr/bin/python3.11" "$@"
}
emulated -m pytest -q tests/learners/test_learner.py tests/learners/test_index.py

for run in "pendulum --episodes 5 --delay 3" "hiv --episodes 5" "hiv --episodes 3 --algorithm cpace"; do
    folder=runs/${run// /}
    # shellcheck disable=SC2086 # the words of $run are arguments
    "$python" -m rtpace run $run --virtual --no-tce --out "$folder"
    emulated -m rtpace replay "$folder" --verify
done
