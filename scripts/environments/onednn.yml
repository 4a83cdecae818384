# oneDNN 3 with little else, so that no other library here shadows the system's.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - onednn=3.13.4=omp*
  - libgomp=16.2.0
  - libstdcxx=16.2.0
