"""The benchmarks' PyTorch peer does the work that it is timed for."""

import pytest
import torch

from torch_models import MODELS
from torch_quanters import ActivationQuanter, WeightQuanter


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("mlp", 269_322), ("convnet", 421_738), ("resnet20", 272_186), ("mobilenet", 136_202)],
)
def test_models_have_the_reference_sizes(name, parameters):
    model = MODELS[name]()
    assert sum(p.numel() for p in model.parameters()) == parameters
    assert model(torch.rand(2, 1, 28, 28)).shape == (2, 10)


@pytest.mark.parametrize("kind", ["activation", "weight"])
def test_tensor_ops_and_native_ops_agree(kind):
    torch.manual_seed(0)
    # The two ways differ by design within half a step beyond the range, so avoid those values.
    values = torch.randint(-20, 20, (6, 50)) + 0.25
    values = values.where(~torch.isin(values, torch.tensor([7.25, 12.25])), 1.25)
    upstream = torch.randn(6, 50)

    def value_and_gradients(native):
        if kind == "weight":
            quanter = WeightQuanter(values, 4, native=native)
        else:
            quanter = ActivationQuanter(4, native=native)
            quanter.zero_point.data.fill_(3)
        quanter.step.data.fill_(1)
        x = values.clone().requires_grad_()
        y = quanter(x)
        return y, *torch.autograd.grad(y, [x, *quanter.parameters()], upstream)

    torch.testing.assert_close(
        value_and_gradients(False), value_and_gradients(True), atol=1e-4, rtol=1e-4
    )
