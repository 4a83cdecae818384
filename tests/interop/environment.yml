# The Python environment of tests/interop/, bench/ and the linters; scripts/python-env.sh creates it.
# PyTorch comes from conda-forge, which carries its CPU-only build.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15
  - pytorch=2.13.0=cpu_mkl*
  - pytorch-cpu=2.13.0
  - torchvision=0.28.0=cpu*
  - numpy=2.5.4
  - pip=26.2.1
  # These decide how fast PyTorch is in the benchmarks.
  - llvm-openmp=23.1.3
  - mkl=2026.1.0
  - onednn=3.13.4
  - pip:
      - matplotlib==3.11.2
      - ml_dtypes==0.7.0
      - mypy==2.5.0
      - onnx==1.21.0
      - onnxruntime==1.32.0
      - paddlepaddle==3.3.1
      - pytest==9.2.0
      - ruff==0.17.8
      - safetensors==0.8.0
      - timm==1.0.32
      # What those pull in.
      - anyio==4.16.0
      - ast_serialize==0.13.1
      - certifi==2026.10.19.post1
      - click==8.5.1
      - contourpy==1.4.0
      - cycler==0.12.1
      - flatbuffers==26.12.11
      - fonttools==4.69.1
      - h11==0.16.0
      - hf-xet==1.8.2
      - httpcore==1.0.9
      - httpcore2==2.18.2
      - httpx==0.29.0
      - httpx2==2.18.2
      - huggingface_hub==2.8.0
      - idna==3.22
      - iniconfig==2.3.1
      - kiwisolver==1.5.1
      - librt==0.17.0
      - mypy_extensions==1.2.0
      - opt-einsum==3.3.0
      - pathspec==1.1.1
      - pluggy==1.7.0
      - protobuf==7.37.1
      - Pygments==2.21.1
      - pyparsing==3.3.4
      - python-dateutil==4.0.0
      - PyYAML==6.0.5
      - tqdm==4.70.2
      - truststore==0.10.5
      - tzdata==2026.6
