# From version 21 on, clang-tidy skips system headers, which makes it several times as fast.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1.0
  # Unpinned, this would bring a second LLVM.
  - libclang13=22.1.0
  # These bring the compiler's own headers and omp.h.
  - clang-22=22.1.0
  - llvm-openmp=23.1.3
