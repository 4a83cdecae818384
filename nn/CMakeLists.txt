stepgrad_module(nn USES core autograd SOURCES
  call.cpp dataset.cpp functional.cpp init.cpp layer.cpp loader.cpp normalization.cpp products.cpp
  registry.cpp sequential.cpp summary.cpp transforms.cpp data_parallel.cpp parallel_linear.cpp)
