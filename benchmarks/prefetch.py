"""One device's prefetch from the host: its own tiles, and every camera that they touch.

    python benchmarks/prefetch.py

It needs one GPU, which plays the second of 2, 4 and 8 devices. Nothing moves between GPUs.
"""

import statistics

from pytest_cutlass.executors.cuda import managed
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.families.prefetch.images import ImageLayout, Images
from pytest_cutlass.families.prefetch.pages import ManagedImages
from pytest_cutlass.families.prefetch.speed import race, rivals
from pytest_cutlass.report.wording import table

SCENES = {
    "one 4K camera": (ImageLayout.CHANNELS_LAST, 1, 2160, 3840),
    "the same, channels first": (ImageLayout.CHANNELS_FIRST, 1, 2160, 3840),
    "three 1080p cameras": (ImageLayout.CHANNELS_LAST, 3, 1080, 1920),
    "eight 1080p cameras": (ImageLayout.CHANNELS_LAST, 8, 1080, 1920),
}
TITLES = "images", "shares", "tiles MB", "ms", "cameras MB", "ms", "speed-up", "pairs"


def row(images, devices):
    memory, spans = ManagedImages(images), rivals(images, devices)
    finding = memory.examine(spans[0])
    assert finding is None, finding
    samples, ours, theirs = race(memory, *spans)
    cells = [devices]
    for size, seconds in (ours, samples.own), (theirs, samples.peer):
        cells += f"{size / 1e6:.1f}", f"{statistics.median(seconds) * 1e3:.2f}"
    return [*cells, f"{1 / samples.ratio:.2f}x +-{samples.error:.1%}", len(samples.own)]


def main():
    if Cuda().why_unusable() or managed.skip_reason(0):
        print("the prefetch benchmark needs a GPU with concurrent managed access")
        return
    rows = [TITLES]
    for name, scene in SCENES.items():
        images = Images(*scene, channels=(3,), itemsize=4, tile=16)
        rows += ([name, *row(images, devices)] for devices in (2, 4, 8))
    print(*table(rows), sep="\n")
    print("On one {}, driver {}. No multi-GPU run was made.".format(*Cuda().identity))


if __name__ == "__main__":
    main()
