"""Trains a reference model in Paddle, as a worker of step_time.py."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import paddle

from paddle_models import MODELS, Quanted
from peer_worker import read_digits, serve


def make_optimizer(model: paddle.nn.Layer) -> paddle.optimizer.AdamW:
    parameters = [(name, p) for name, p in model.named_parameters() if not p.stop_gradient]
    steps = {p.name for name, p in parameters if "quanter" in name}
    for _, parameter in parameters:
        # Steps move additively here, so it takes a low rate to keep the 8-bit ones positive.
        if parameter.name in steps:
            parameter.optimize_attr["learning_rate"] = 1e-3
    return paddle.optimizer.AdamW(
        1e-3,
        parameters=[p for _, p in parameters],
        apply_decay_param_fun=lambda name: name not in steps,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, required=True)
    parser.add_argument("--onednn", choices=["on", "off"], required=True)
    parser.add_argument("--bits", type=int, required=True)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    paddle.device.set_device("cpu")
    paddle.set_flags({"FLAGS_use_onednn": args.onednn == "on"})
    images, labels = read_digits(args.data)

    def build(batch: int, threads: int) -> Callable[[], float]:
        paddle.seed(0)
        paddle.base.core.set_num_threads(threads)
        random = np.random.default_rng(0)
        model = MODELS[args.model](args.bits)
        # Pixels lie on a grid of 8 bits already, so they get no quanter and need no gradient.
        first = next(layer for layer in model.sublayers() if isinstance(layer, Quanted))
        first.add_sublayer("input_quanter", paddle.nn.Identity())
        optimizer = make_optimizer(model)

        def step() -> float:
            rows = random.integers(len(labels), size=batch)
            x = paddle.to_tensor(images[rows] / np.float32(255))
            optimizer.clear_grad(set_to_zero=False)
            loss = paddle.nn.functional.cross_entropy(model(x), paddle.to_tensor(labels[rows]))
            loss.backward()
            optimizer.step()
            return float(loss)

        return step

    serve(paddle.version.full_version, build)


if __name__ == "__main__":
    main()
