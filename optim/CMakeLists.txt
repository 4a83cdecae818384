stepgrad_module(optim USES core autograd SOURCES adam.cpp clip.cpp optimizer.cpp schedules.cpp sgd.cpp)
