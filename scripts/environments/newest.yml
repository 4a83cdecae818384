# The newest compiler and libraries that stepgrad is known to build with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=16.2.0
  - fmt=12.2.0
  - libhwy=1.4.0
  - onednn=3.13.4=omp*
  - eigen=5.0.1
  - nlohmann_json=3.12.0
  - cli11=2.7.2
  - doctest=2.5.2
  - zlib=1.3.2
  - libzip=1.12.1
  - libpng=1.6.59
  - libjpeg-turbo=3.2.0
  - libexif=0.6.26
  - libutf8proc=2.11.3
