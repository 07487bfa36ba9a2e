"""How far a served log-probability may be from a reference, on each kind of device."""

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


# A GPU rounds activations to float16 or bfloat16.
GPU_DENSE = Bound(0.03, 0.2)
# That rounding can change a router's choice, so a few tokens may be far off.
GPU_EXPERTS = Bound(0.06, 0.2, share=0.98)

DENSE = Bounds(GPU_DENSE, GPU_DENSE)
EXPERTS = Bounds(GPU_EXPERTS, GPU_EXPERTS)
RESCORED = Bounds(Bound(0.06, 0.2), Bound(0.06, 0.2))
RESCORED_EXPERTS = Bounds(GPU_EXPERTS, GPU_EXPERTS)
