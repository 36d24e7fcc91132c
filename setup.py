"""How the extensions that pyproject.toml lists are built."""

import compileall
import copy
import os
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SHARED = "rtpace.cython_ext._shared"
MAX_JOBS = 4


class BuildSideBySide(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or min(os.cpu_count() or 1, MAX_JOBS)

    def run(self) -> None:
        super().run()
        if self.editable_mode:  # as pip does in other installs. A Python that writes none would compile at each start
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
        in_c.sources, in_c.include_dirs = [str(c_file)], ["cython_ext"]
        in_c.extra_compile_args = ["-g0", *extension.extra_compile_args]  # Python's own flags have -g, which is slow
        super().build_extension(in_c)


setup(cmdclass={"build_ext": BuildSideBySide})
