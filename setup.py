"""Builds the Cython extensions; everything else is declared in pyproject.toml."""

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

SOURCES = {
    "fastpg.runtime._alarm": "ext/alarm.pyx",
    "fastpg.runtime._arrays": "ext/arrays.pyx",
    "fastpg.runtime._launch": "ext/launch.pyx",
    "fastpg.runtime._series": "ext/series.pyx",
    "fastpg.envs._native": "ext/native.pyx",
    "fastpg.envs._bridge": "ext/bridge.pyx",
}

extensions = [
    Extension(
        name,
        [source],
        include_dirs=["ext", "ext/include", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    )
    for name, source in SOURCES.items()
]

setup(
    packages=[*find_packages(include=["fastpg", "fastpg.*"]), "fastpg.include"],
    package_dir={"fastpg.include": "ext/include"},
    package_data={"": ["*.h", "*.pxd", "*.pyi", "py.typed"]},
    ext_modules=cythonize(extensions, build_dir="build/cython", include_path=["ext/include"]),
)
