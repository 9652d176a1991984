from setuptools import Extension, setup

# As annoy and hnswlib do.
extension = Extension("probe", ["probe.c"], extra_compile_args=["-march=native"])
setup(ext_modules=[extension], py_modules=[])
