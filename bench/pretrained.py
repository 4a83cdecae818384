"""The pretrained networks that quantize_accuracy.py measures, and how each takes its data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Network:
    name: str
    data: str  # an .npz file, or a folder of pictures
    resize: int = 0
    divisor: float = 1
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)

    def flags(self) -> list[object]:
        if not self.resize:
            return []
        mean, std = (",".join(map(str, values)) for values in (self.mean, self.std))
        return ["--resize", self.resize, "--divisor", self.divisor, "--mean", mean, "--std", std]


NETWORKS = {
    network.name: network
    for network in (
        Network("resnet8", "cifar10.npz"),
        Network("dscnn", "speech_commands.npz"),
        Network("mobilenet_v1", "imagenet", 146, mean=(127.5,), std=(127.5,)),
        Network("resnet18", "imagenet", 256, 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        Network("digits", "spoken_digits.npz"),
    )
}
