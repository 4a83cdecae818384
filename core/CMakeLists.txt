stepgrad_module(core SOURCES
  checkpoint.cpp dtype.cpp fail.cpp files.cpp grid.cpp idx.cpp npy.cpp pool.cpp printing.cpp
  random.cpp safetensors.cpp state_dict.cpp tensor.cpp tensor_impl.cpp threads.cpp
  kernels/binary.cpp kernels/chain.cpp kernels/conv.cpp kernels/integer_conv.cpp kernels/layout.cpp
  kernels/moments.cpp kernels/onednn.cpp kernels/pooling.cpp kernels/quantize.cpp
  kernels/reduce.cpp kernels/unary.cpp kernels/update.cpp kernels/channelwise.cpp kernels/winograd.cpp)

target_link_libraries(stepgrad_core
  PUBLIC fmt::fmt
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json OneDNN::OneDNN OpenMP::OpenMP_CXX ZLIB::ZLIB)

# Kernels are built for AVX-512, AVX2, NEON and plain scalar code, and chosen when they run. Vectors
# of unknown length (SVE, RVV) cannot be members of the kernels' structs.
target_compile_definitions(stepgrad_core PRIVATE ZLIB_CONST
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
