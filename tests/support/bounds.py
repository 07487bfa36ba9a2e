"""How far a served log-probability may be from a reference, on each kind of device.

A bound for the CPU is a small multiple of the worst error that was measured, which its comment
gives as mean and largest. The multiple leaves room for instruction sets that sum in another order.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Bound:
    """The errors average at most `mean`, and a `share` of them are at most `largest`."""

    mean: float
    largest: float
    share: float = 1.0

    def holds(self, errors):
        within = sum(error <= self.largest for error in errors)
        return sum(errors) / len(errors) <= self.mean and within >= self.share * len(errors)


@dataclass(frozen=True)
class Bounds:
    cpu: Bound
    gpu: Bound

    def check(self, server, errors):
        """Prints the errors too, for `pytest -s`."""
        bound = self.cpu if server.on_cpu() else self.gpu
        found = f"mean error {sum(errors) / len(errors):.2g}, largest {max(errors):.2g}"
        print(found)
        assert bound.holds(errors), f"{found}, against {bound}"

    def compare(self, server, got, wanted):
        self.check(server, [abs(one - other) for one, other in zip(got, wanted, strict=True)])


# A GPU rounds activations to float16 or bfloat16.
GPU_DENSE = Bound(0.03, 0.2)
# Rounding can change a router's choice on any device, so a few tokens may be far off.
GPU_EXPERTS = Bound(0.06, 0.2, share=0.98)
GPU_RESCORED = Bound(0.06, 0.2)

# These compare with transformers, which computes in float32 from the same weights.
DENSE = Bounds(Bound(0.004, 0.05), GPU_DENSE)  # 0.0015 and 0.016
HYBRID = Bounds(Bound(0.008, 0.05), GPU_DENSE)  # 0.0028 and 0.017
EXPERTS = Bounds(Bound(0.025, 0.12, share=0.98), GPU_EXPERTS)  # 0.0076, and 0.045 for that share
TRAINED = Bounds(Bound(0.012, 0.1), Bound(0.03, math.inf))  # 0.0041 and 0.035
LM_EVAL = Bounds(Bound(0.006, 0.02), GPU_DENSE)  # 0.0019 and 0.0059, for each token of a text

# Here the server rounds weights or its cache and transformers does not. That is the main error.
ROUNDED = Bounds(GPU_DENSE, GPU_DENSE)  # 0.012 and 0.066
QUANTIZED = Bounds(GPU_EXPERTS, GPU_EXPERTS)  # 0.028, and 0.13 for that share

# These compare the server with itself, where only the batches differ.
PROTOCOLS = Bounds(Bound(2e-5, 1e-4), Bound(0.2, 0.2))  # 6e-6 and 4e-5 if the batches differ
RESCORED = Bounds(Bound(2e-4, 2e-3), GPU_RESCORED)  # 3e-5 and 3e-4
RESCORED_TRAINED = Bounds(Bound(0.003, 0.015), GPU_RESCORED)  # 5e-4 and 2e-3
# The mean is 8e-5, but a short sample must survive one changed choice of experts, which cost 0.044.
RESCORED_EXPERTS = Bounds(Bound(0.005, 0.1, share=0.98), GPU_EXPERTS)
