#!/usr/bin/env bash
# Builds a wheel for aarch64, and checks it under emulation: a replay of runs that were made on this machine, and the
# oracle tests.
#
#   bench/aarch64.sh WORK_FOLDER
#
# It needs Debian 12 with qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross, and the project's .venv.
# It writes only to WORK_FOLDER, and reuses the Debian packages that it finds there.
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

cd "$(mktemp -d "$work/tree.XXXX")"
mkdir source
git -C "$project" ls-files -z | (cd "$project" && xargs -0 cp --parents -P -t "$OLDPWD/source")
# The flags are those of Debian's Python, to which setup.py adds its own.
CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" \
    CFLAGS="-DNDEBUG -fwrapv -I$work/root/usr/include/python3.11 -idirafter $work/root/usr/include" \
    _PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.cpython-311-aarch64-linux-gnu.so \
    "$python" -m pip wheel -q --no-deps ./source
"$python" -m pip install -q --target site --only-binary :all: --python-version 3.11 --platform linux_aarch64 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    rtpace-*.whl psutil pytest pytest-asyncio pytest-timeout pytest-xdist
mv source/{tests,pyproject.toml} .

emulated() {
    PYTHONPATH=$PWD/site qemu-aarch64 -cpu cortex-a72 -L "$work/root" "$work/root/usr/bin/python3.11" "$@"
}
for run in "pendulum --episodes 5 --delay 3" "hiv --episodes 5" "hiv --episodes 3 --algorithm cpace" \
    "pendulum --steps 300 --algorithm model" "thermal --episodes 2"; do
    folder=runs/${run// /}
    # shellcheck disable=SC2086 # the words of $run are arguments
    "$python" -m rtpace run $run --virtual --no-tce --out "$folder"
    emulated -m rtpace replay "$folder" --verify
done
emulated -m pytest -q -n 0 --timeout 0 tests/learners/test_learner.py tests/learners/test_index.py
