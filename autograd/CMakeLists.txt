stepgrad_module(autograd USES core SOURCES
  attributes.cpp backward.cpp checks.cpp coded.cpp collectives.cpp function.cpp fusion.cpp
  gradient_check.cpp integer_product.cpp moves.cpp op_table.cpp profiler.cpp tape.cpp trace.cpp
  ops/activations.cpp ops/binary.cpp ops/conv.cpp ops/losses.cpp ops/matmul.cpp
  ops/normalization.cpp ops/pooling.cpp ops/product_op.cpp ops/quantize.cpp ops/reductions.cpp
  ops/shape.cpp ops/unary.cpp)
