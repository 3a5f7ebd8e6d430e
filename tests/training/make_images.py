"""Writes a folder of JPEG files in ImageNet's layout: make_images.py FOLDER [WIDTH]"""

import os
import sys
from pathlib import Path

import numpy
from PIL import Image

CLASSES = 8
DISTINCT = 64
FILES = {"train": 4096, "val": 256}


def main(root: Path, width: int) -> None:
    random = numpy.random.default_rng(0)
    root.mkdir(exist_ok=True)
    originals = [root / f"{number}.jpg" for number in range(DISTINCT)]
    for path in originals:
        # Enlarged noise compresses about as well as a photograph.
        noise = random.integers(0, 256, (width * 3 // 16, width // 4, 3), dtype=numpy.uint8)
        Image.fromarray(noise).resize((width, width * 3 // 4)).save(path, quality=85)
    for split, count in FILES.items():
        for number in range(count):
            path = root / split / f"class{number % CLASSES}" / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            os.link(originals[number % DISTINCT], path)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 500)
