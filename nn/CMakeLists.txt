stepgrad_module(nn USES core autograd)
