"""The CUTLASS release under test."""

import hashlib
import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_cutlass.core.terms import BadInput

INCLUDES = ("include", "tools/util/include")
"""The convolution headers in the first include one from the second."""

VERSION_HEADER = Path("include/cutlass/version.h")


@dataclass(frozen=True)
class Cutlass:
    root: Path
    version: str
    is_installed: bool
    """It is the release in the nvidia-cutlass package, and no tree of the user's."""

    @property
    def emitter(self) -> Path | None:
        """The folder that holds the tree's own `cutlass_library`, if it has one."""
        python = self.root / "python"
        return python if (python / "cutlass_library/__init__.py").is_file() else None

    @cached_property
    def digest(self) -> str:
        """Covers every header's name and contents, so an edited tree never meets a stale build."""
        digest = hashlib.sha256()
        for path in sorted(path for each in INCLUDES for path in _files(self.root / each)):
            digest.update(bytes(path.relative_to(self.root)))
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()


def find_cutlass(folder: Path | None = None) -> Cutlass:
    """The tree in `folder`, or by default the one in the nvidia-cutlass package."""
    root = folder or _installed()
    header = root / VERSION_HEADER
    if not header.is_file():
        problem = f"has no {VERSION_HEADER}" if root.exists() else "does not exist"
        hint = _nearest_tree(root) or "give the root of a CUTLASS source tree"
        raise BadInput(f"--cutlass-dir: {root} {problem}; {hint}")
    text = header.read_text(errors="replace")
    parts = re.findall(r"#define CUTLASS_(?:MAJOR|MINOR|PATCH)\s+(\d+)", text)
    if len(parts) != 3:
        raise BadInput(f"--cutlass-dir: {header} does not define a CUTLASS version")
    return Cutlass(root.resolve(), ".".join(parts), folder is None)


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Through links to folders, as the compiler goes and `rglob` does not."""
    if (real := folder.resolve()) not in above:
        for path in folder.glob("*"):
            if path.is_dir():
                yield from _files(path, (*above, real))
            elif path.is_file():
                yield path


def _installed() -> Path:
    spec = importlib.util.find_spec("cutlass_library")
    if spec is None or spec.origin is None:
        raise BadInput("CUTLASS is not installed: run `pip install nvidia-cutlass`")
    return Path(spec.origin).parent / "source"


def _nearest_tree(wrong: Path) -> str | None:
    for place in (*wrong.parents, *sorted(wrong.glob("*")), *sorted(wrong.parent.glob("*"))):
        if os.path.isfile(place / VERSION_HEADER):  # noqa: PTH113 (unreadable folders are False)
            return f"did you mean {place}?"
    return None
