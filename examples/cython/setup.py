"""Builds the rollout module, with Cython and setuptools: python setup.py build_ext --inplace"""

from Cython.Build import cythonize
from setuptools import Extension, setup

import cbp

extension = Extension("rollout", ["rollout.pyx"], include_dirs=[cbp.get_include()])
setup(name="rollout", ext_modules=cythonize([extension]))
