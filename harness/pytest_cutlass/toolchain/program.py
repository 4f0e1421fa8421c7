"""A user's own .cu file: what it includes, and how it joins a translation unit."""

import hashlib
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pytest_cutlass.core.terms import BadInput

PROGRAM_FLAGS = (
    "--extended-lambda",
    # The host compiler reads this file itself, so no shell sees the user's paths or macros.
    "-Xcompiler=@program.options",
    "-Xcompiler=-idirafter,kernels/launchers/own",  # for the stand-in of cuRAND's header
    # With `_LINKER_SCRIPT`, these leave out all host code that the kernel's launch does not reach.
    "-Xcompiler=-ffunction-sections,-fdata-sections",
    "-Xlinker=--gc-sections,--no-undefined,--script=program.ld",
)
_PRIORITY = "__constructor__=constructor(65534)"  # the last, so after the CUDA runtime's own
_LINKER_SCRIPT = """\
/* No global of the file is constructed. nvcc's own constructor has a priority, and so stays. */
SECTIONS { /DISCARD/ : { *_unit.o(.init_array .fini_array) } } INSERT AFTER .text;
VERSION { { global: k????????????????_*; local: *; }; }
"""
# As a template that nothing uses, main instantiates none of the kernels that it runs.
_BEFORE = """\
#include "abi/assertions.cuh"
#define main(...) no_main(); template <class> auto unused_main(__VA_ARGS__)
"""
# Programs name their sizes by single letters, and CUTLASS its variables.
_AFTER = "".join(f"#undef {name}\n" for name in ("main", *string.ascii_uppercase))
_DIRECTIVE = re.compile(
    r"\s*(?:/\*.*?\*/\s*)?#\s*"
    r"(?:define\s+(?P<macro>\w+)(?P<body>.*)|include\s*(?P<header>\w+|\".+?\"|<.+?>))"
)
_QUOTED = re.compile(r'\s*(?:"(.+?)"|<(.+?)>)')


@dataclass(frozen=True)
class Program:
    path: Path
    folders: tuple[Path, ...]
    """Where its headers are, besides its own folder and CUTLASS's."""
    macros: tuple[str, ...]
    """Each as NAME or NAME=VALUE."""
    digest: str = ""
    """Covers its macros, its text and that of its own headers at any depth, but no path."""

    def read(self) -> Self:
        """With the digest of the files as they are now. Raises `BadInput`."""
        if re.search(r'["\0-\37]', str(self.path)):
            raise BadInput(f"no #include can name {str(self.path)!r}; rename it")
        bodies = {name: [body] for name, _, body in (it.partition("=") for it in self.macros)}
        try:
            texts = [*_texts(self.path, self.folders, bodies, set())]
        except OSError as error:
            raise BadInput(f"{error.filename}: {error.strerror}") from None
        parts = PROGRAM_FLAGS, _PRIORITY, _LINKER_SCRIPT, _BEFORE, _AFTER, self.macros, texts
        return replace(self, digest=hashlib.sha256(repr(parts).encode()).hexdigest())

    def write(self, folder: Path) -> str:
        """Put there what `PROGRAM_FLAGS` name. Returns the lines that open the unit."""
        options = [f"-I{each}" for each in self.folders]
        options += (f"-D{each}" for each in (*self.macros, _PRIORITY))
        quoted = (re.sub(r"\W", r"\\\g<0>", each) for each in options)
        (folder / "program.options").write_text("\n".join(quoted))
        (folder / "program.ld").write_text(_LINKER_SCRIPT)
        return f'{_BEFORE}#include "{self.path}"\n{_AFTER}'


def _texts(
    path: Path, folders: Sequence[Path], bodies: dict[str, list[str]], seen: set[Path]
) -> Iterator[bytes]:
    """Of a file and its headers, under every branch of an #if, since no compiler need be here."""
    seen.add(path.resolve())
    yield (text := path.read_bytes())
    lines = re.sub(r"\\\r?\n", "", text.decode("utf-8-sig", "replace")).splitlines()
    for directive in filter(None, map(_DIRECTIVE.match, lines)):
        if not (header := directive["header"]):
            bodies.setdefault(directive["macro"], []).append(directive["body"])
            continue
        for operand in [*bodies.get(header, ())] if header.isidentifier() else [header]:
            if not (name := _QUOTED.match(operand)):
                raise BadInput(
                    f"{path}: the cache cannot follow `#include {header}`;"
                    " name the header in quotes, there or in the macro"
                )
            places = [path.parent, *folders] if name[1] else folders
            candidates = (place / (name[1] or name[2]) for place in places)
            found = next(filter(Path.is_file, candidates), None)
            if found and found.resolve() not in seen:
                yield from _texts(found, folders, bodies, seen)
