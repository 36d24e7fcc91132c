"""Builds the extensions in cython_ext/. All else about the package is in pyproject.toml."""

import compileall
import copy
import os
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "rtpace.cython_ext"
SOURCES = Path("cython_ext")
SHARED = f"{PACKAGE}._shared"
"""Cython's own support code. A copy in each extension would take longer to compile than the kernels do."""

# No fused multiply-add and no fast math: a run must replay bit for bit on another processor.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno"]
OWN_FLAGS = {"_shared": ["-O2"], "networks": ["-fno-trapping-math"]}
MAX_JOBS = 4


class BuildSideBySide(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or min(os.cpu_count() or 1, MAX_JOBS)

    def run(self) -> None:
        super().run()
        if self.editable_mode:  # as pip does for any other install. Where Python cannot, every start would compile
            for folder in self.distribution.package_dir.values():
                compileall.compile_dir(folder, quiet=1)

    def build_extension(self, extension: Extension) -> None:
        """Cython gets a process of its own, since threads cannot share it."""
        c_file = Path(self.build_temp, f"{extension.name.rpartition('.')[2]}.c")
        c_file.parent.mkdir(parents=True, exist_ok=True)
        if extension.name == SHARED:
            job = ["--generate-shared", str(c_file)]
        else:
            job = ["--shared", SHARED, "--module-name", extension.name, "-o", str(c_file), *extension.sources]
        self.spawn([sys.executable, "-m", "cython", "-X", "binding=False", *job])
        in_c = copy.copy(extension)
        in_c.sources = [str(c_file)]
        super().build_extension(in_c)


def extension(name: str, sources: list[str]) -> Extension:
    flags = FLAGS + OWN_FLAGS.get(name.rpartition(".")[2], [])
    return Extension(name, sources, include_dirs=[str(SOURCES)], extra_compile_args=flags)


setup(
    ext_modules=[
        extension(SHARED, []),
        *(extension(f"{PACKAGE}.{path.stem}", [str(path)]) for path in sorted(SOURCES.glob("*.pyx"))),
    ],
    cmdclass={"build_ext": BuildSideBySide},
)
