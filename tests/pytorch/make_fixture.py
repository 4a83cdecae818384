"""Records PyTorch's answers to the cases in this folder's C++ files, in answers.safetensors.

Run it after adding or changing a case: scripts/python-env.sh python tests/pytorch/make_fixture.py

A case's first argument is a Python expression over the names in this file. The tensors that it
draws become the case's inputs, from left to right. Cases share many tensors, so each is stored
once under a number, and the metadata maps an expression to its "name=number" pairs.
"""

import re
from math import inf, nan
from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn, optim
from torch.nn import functional as F

FOLDER = Path(__file__).parent
CASE = re.compile(r'^ +TORCH_([A-Z]+)\(\s*((?:"[^"]*"\s*)+)', re.MULTILINE)
STEPS = 8

inputs = []


def given(values, grad=True):
    """An input with these values."""
    x = torch.as_tensor(values).clone()
    inputs.append(x.requires_grad_(grad and x.dtype == torch.float32))
    return x


def r(*shape, scale=1, shift=0, grad=True):
    """An input of normal values."""
    return given(torch.randn(shape) * scale + shift, grad)


def u(*shape, low=0.1, high=0.9, grad=True):
    """An input of uniform values, by default fit to be probabilities."""
    return given(torch.empty(shape).uniform_(low, high), grad)


def ties(*shape):
    """An input that holds only -1, 0 and 1."""
    return given(torch.randint(-1, 2, shape).float())


def labels(classes, *shape, dtype=torch.int64):
    """An input of class numbers."""
    return given(torch.randint(classes, shape, dtype=dtype))


def edges(*extra, grad=True):
    """An input of the values at which elementwise functions bend, tie or saturate."""
    sizes = [0, 1e-20, 1e-4, 0.5, 1, 1.5, 2.5, 3, 6, 19, 21, 80, 120, 8388609, 1e18]
    return given([sign * float(size) for size in sizes for sign in (1, -1)] + [*extra], grad)


def numbered(prefix, tensors):
    return {f"{prefix}.{i}": x for i, x in enumerate(tensors) if x is not None}


def prefixed(prefix, tensors):
    return {f"{prefix}.{name}": x.clone() for name, x in tensors.items() if x is not None}


def record_op(y):
    case = {"y": y} | numbered("x", inputs)
    if y.requires_grad:
        case["dy"] = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
        y.backward(case["dy"])
    return case | numbered("dx", [x.grad for x in inputs])


def record_layer(layer, x, stored=torch.float32):
    """One training pass from a random state, saved as `stored`, then one in evaluation."""
    state = {}
    for name, values in layer.state_dict().items():
        drawn = torch.rand(values.shape) + 0.5 if "var" in name else torch.randn(values.shape)
        state[name] = drawn.to(stored) if values.is_floating_point() else values + 3
    layer.load_state_dict(state)
    return (
        record_op(layer(x))
        | prefixed("state", state)
        | prefixed("grad", {name: p.grad for name, p in layer.named_parameters()})
        | prefixed("buffer", dict(layer.named_buffers()))
        | {"evaluated": layer.eval()(x)}
    )


def record_optimizer(optimizer):
    """Steps of a and b on random gradients; b gets none in every third step."""
    case = prefixed("x", dict(enumerate(inputs)))
    for step in range(STEPS):
        for i, x in enumerate(inputs):
            x.grad = None if i == 1 and step % 3 == 0 else torch.randn(x.shape)
        case |= prefixed(f"grad.{step}", {i: x.grad for i, x in enumerate(inputs)})
        optimizer.step()
    return case | numbered("y", inputs)


def sgd():
    """Two groups with rates 0.1 and 0.5, for the schedules."""
    return optim.SGD([{"params": [r(1)]}, {"params": [r(1)], "lr": 0.5}], lr=0.1, momentum=0.9)


def warmed_cosine(warmup, start_factor, total):
    optimizer = sgd()
    rise = optim.lr_scheduler.LinearLR(optimizer, start_factor, total_iters=warmup)
    fall = optim.lr_scheduler.CosineAnnealingLR(optimizer, total - warmup)
    return optim.lr_scheduler.SequentialLR(optimizer, [rise, fall], [warmup])


def record_schedule(schedule, steps):
    rows = []
    for _ in range(steps):
        rows.append([[g["lr"], g["momentum"]] for g in schedule.optimizer.param_groups])
        schedule.optimizer.step()
        schedule.step()
    return {"y": torch.tensor(rows, dtype=torch.float64)}


def clipped(limit, *gradients):
    """The norm, then the gradients after clipping, as one vector."""
    parameters = [torch.zeros_like(grad) for grad in gradients]
    for parameter, grad in zip(parameters, gradients, strict=True):
        parameter.grad = grad.detach().clone()
    norm = nn.utils.clip_grad_norm_(parameters, limit)
    return torch.cat([norm[None], *(p.grad.flatten() for p in parameters)])


def main():
    torch.set_num_threads(1)
    names = vars(optim.lr_scheduler) | vars(torch) | globals() | {"F": F, "inf": inf, "nan": nan}
    numbers, tensors, metadata = {}, {}, {}
    for source in sorted(FOLDER.glob("*.cpp")):
        for kind, literals in CASE.findall(source.read_text()):
            expression = "".join(re.findall(r'"([^"]*)"', literals))
            torch.manual_seed(0)
            inputs.clear()
            pairs = []
            for name, x in eval(f"record_{kind.lower()}({expression})", names).items():
                raw = x.detach().clone(memory_format=torch.contiguous_format)
                content = (raw.dtype, raw.shape, repr(raw.tolist()))
                number = numbers.setdefault(content, str(len(numbers)))
                tensors[number] = raw
                pairs.append(f"{name}={number}")
            metadata[expression] = " ".join(pairs)
    (FOLDER / "answers.safetensors").write_bytes(save(tensors, metadata))
    print(f"{len(metadata)} cases, {len(tensors)} tensors, from PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
