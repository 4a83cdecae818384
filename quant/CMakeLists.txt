stepgrad_module(quant USES core autograd nn SOURCES
  calibrate.cpp config.cpp convert.cpp converted.cpp edit.cpp histogram.cpp layers.cpp lsq.cpp
  model_file.cpp observers.cpp packing.cpp prepare.cpp quanter.cpp report.cpp rules.cpp
  save_load.cpp
  analysis.cpp graph_json.cpp model.cpp model_view.cpp
  engine/engine.cpp engine/forms.cpp engine/lowering.cpp engine/program.cpp)

target_link_libraries(stepgrad_quant PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
