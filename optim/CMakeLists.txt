stepgrad_module(optim USES core autograd)
