"""Checks that every include follows SPILLWAY_LAYERS in CMakeLists.txt.

usage: check_layers.py ROOT
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE_SUFFIXES = {".h", ".cc", ".cuh", ".cu"}
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"]+)[>"]', re.MULTILINE)

# Libraries that one layer keeps to itself, with the headers that give them away.
CONFINED = {
    "kernels/cuda": re.compile(
        r"(cuda|cub|thrust|crt|cooperative_groups)/.*|.*\.cuh"
        r"|(cuda|cublas|curand|nvrtc|nvml|mma|cooperative_groups|driver_types|vector_types)\w*\.h"
    ),
    "engine/text/grammar": re.compile(r"(xgrammar|dlpack)/.*"),
    "server/grpc": re.compile(r"(google/protobuf|grpc|grpcpp|grpc\+\+)/.*|.*\.pb\.h"),
}


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        text = re.sub(r"#.*", "", (root / "CMakeLists.txt").read_text())
        listed = re.search(r"set\(SPILLWAY_LAYERS\s([^)]+)\)", text)
        if not listed:
            sys.exit("CMakeLists.txt does not set SPILLWAY_LAYERS")
        self.layers = listed[1].split()
        self.includes: dict[str, list[tuple[str, str]]] = {
            path.relative_to(root).as_posix(): INCLUDE.findall(path.read_text())
            for folder in sorted({layer.split("/")[0] for layer in self.layers})
            for path in sorted((root / folder).rglob("*"))
            if path.suffix in SOURCE_SUFFIXES
        }

    def layer_of(self, name: str) -> str | None:
        """The innermost one, since a layer may lie inside another's folder."""
        around = [layer for layer in self.layers if name.startswith(f"{layer}/")]
        return max(around, key=len, default=None)

    def reach(self, header: str) -> set[str]:
        """The header, and all that it includes directly or not."""
        reached = {header}
        pending = [header]
        while pending:
            added = {name for _, name in self.includes.get(pending.pop(), [])} - reached
            reached |= added
            pending += added
        return reached

    def include_faults(self, source: str, layer: str, quote: str, header: str) -> Iterator[str]:
        used = self.layer_of(header)
        beside = quote == '"' and (self.root / source).parent.joinpath(header).is_file()
        if beside or ".." in header.split("/"):
            yield "is not a path from the root"
        elif used is None and (self.root / header).is_file():
            yield "is in no layer"
        elif used and self.layers.index(used) > self.layers.index(layer):
            yield f"is in a layer above {layer}"
        for owner, pattern in CONFINED.items():
            leaks = sorted(filter(pattern.fullmatch, self.reach(header)))
            if leaks and layer != owner:
                yield f"brings {leaks[0]}, which only {owner} may see"

    def faults(self) -> Iterator[str]:
        for source, includes in self.includes.items():
            layer = self.layer_of(source)
            if layer is None:
                yield f"{source}: is in no layer of SPILLWAY_LAYERS"
                continue
            for quote, header in includes:
                for fault in self.include_faults(source, layer, quote, header):
                    yield f"{source}: {header} {fault}"


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    tree = Tree(Path(sys.argv[1]))
    faults = list(tree.faults())
    for fault in faults:
        print(fault)
    print(f"{len(tree.includes)} files in {len(tree.layers)} layers, {len(faults)} faults")
    return 1 if faults or not tree.includes else 0


if __name__ == "__main__":
    sys.exit(main())
