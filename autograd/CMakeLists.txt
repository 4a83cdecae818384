stepgrad_module(autograd USES core)
