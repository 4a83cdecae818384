# The pinned Python environment of tests/interop/ and bench/; cmake/python-env.sh creates it.
# PyTorch comes from conda-forge, which carries its CPU-only build.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.14.1
  - torchvision
  - pip
