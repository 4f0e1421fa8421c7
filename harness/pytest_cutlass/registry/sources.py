"""A [[kernels]] table that has a user's `source` and `type` in place of a description."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pytest_cutlass.arch import parse_target
from pytest_cutlass.core import values
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import Parsed, within
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.families.gemm.keys import GemmKeys
from pytest_cutlass.families.own.kernel import OwnKernel
from pytest_cutlass.registry.kernels import Choices, Entry, axes_of, product, split_keys
from pytest_cutlass.subjects.mma import FLAGS, MmaKernel
from pytest_cutlass.toolchain.binary import NotBuilt
from pytest_cutlass.toolchain.build import Progress
from pytest_cutlass.toolchain.cutlass import VERSION_HEADER, find_cutlass
from pytest_cutlass.toolchain.program import Program

_LONGEST_TYPE = 2000
_WORD = r"[A-Za-z_]\w*(?: ?@)?"  # where @ stands for a template's arguments
_NAME = rf"(?::: ?)?{_WORD}(?: ?:: ?{_WORD})*"
_ARGUMENT = rf" ?(?:(?:(?:un)?signed )?{_NAME}|-?\d\w*) ?"
_ARGUMENTS = re.compile(rf"<(?: ?|{_ARGUMENT}(?:,{_ARGUMENT})*)>", re.ASCII)


def _parse_type(value: Any) -> str:
    rest = name = " ".join(values.text(value).split())
    while len(name) <= _LONGEST_TYPE and _ARGUMENTS.search(rest):
        rest = _ARGUMENTS.sub("@", rest)
    if "@" in name or not re.fullmatch(_NAME, rest, re.ASCII):
        raise BadInput(
            f"expected the name of a C++ type, such as Gemm or mine::Config<128, float>::Gemm,"
            f" and got {name[:100]!r}; anything else needs a `using` in the file"
        )
    return name


def _matching(pattern: str, expected: str) -> Parsed:
    def parse(value: Any) -> str:
        if not re.fullmatch(pattern, text := values.text(value), re.ASCII):
            raise BadInput(f"expected {expected}, and got {text!r}")
        return text

    return Parsed(parse)


_Path = Annotated[str, _matching(r"[^\0-\37]+", "a path with / between its parts")]
_AXES = {
    "source": _Path,
    "type": Annotated[str, Parsed(_parse_type)],
    "arch": Annotated[str, Parsed(lambda it: parse_target(str(it), architectures_only=True))],
    "flags": Annotated[str, Parsed(lambda it: pick("a kernel", "flags", values.text(it), FLAGS))],
    "split_k": bool,
    "label": Annotated[str, _matching(r"\w+", "letters, digits and underscores")],
}
_LISTS = {
    "include": _Path,
    "define": Annotated[str, _matching(r"[A-Za-z_]\w*(=[^\0-\37]*)?", "NAME or NAME=VALUE")],
}
"""Every kernel of the entry gets the whole of these."""
_DESCRIBING = [*GemmKeys.__struct_fields__, "scale_block"]


class _Listed(NamedTuple):
    choices: Choices
    kernel: OwnKernel


@dataclass(frozen=True)
class Sources:
    builder: Builder
    progress: Progress = lambda done, total: None
    tell: Callable[[str], None] = lambda line: None
    """Given a line on what each type has turned out to be."""

    @classmethod
    def installed(cls) -> Self:
        return cls(Builder(find_cutlass(), default_cache()))

    def read(self, tables: Mapping[str, tuple[Path, Mapping[str, Any]]]) -> dict[str, list[Entry]]:
        """All at once, so that the compilers run side by side. Each table has its file's folder."""
        listed, rests, owners = {}, {}, dict[str, OwnKernel]()
        for origin, (folder, table) in tables.items():
            with within(origin):
                ours, rests[origin] = split_keys(table, [*_AXES, *_LISTS])
                for key in split_keys(rests[origin], _DESCRIBING)[0]:
                    raise BadInput(f"`{key}` is read from the type; leave it out")
                listed[origin] = [*self._listed(folder, ours)]
                for _, kernel in listed[origin]:
                    if (first := owners.setdefault(kernel.id.lower(), kernel)) != kernel:
                        raise BadInput(
                            f"{kernel.id} is the id of {first.type} in {first.program.path} too;"
                            ' give one of the entries a `label`, such as "mine"'
                        )
        answers = self.builder.answer([each.probe for each in owners.values()], self.progress)
        lines, entries = dict[str, None](), {}

        def subject_of(listed: _Listed) -> MmaKernel:
            if isinstance(found := answers[listed.kernel.probe], NotBuilt):
                raise BadInput(
                    f"{listed.choices['source']} for {listed.kernel.arch}: {found.reason}"
                )
            with within(f"{listed.kernel.type} in {listed.choices['source']}"):
                subject, line = listed.kernel.subject(found)
            lines[line] = None
            return subject

        for origin, kernels in listed.items():
            with within(origin):
                given = [(each.choices, subject_of(each)) for each in kernels]
                entries[origin] = [*Entry.for_kernels(given, rests[origin])]
        for line in lines:
            self.tell(line)
        return entries

    def _listed(self, folder: Path, table: Mapping[str, Any]) -> Iterator[_Listed]:
        for required in "type", "arch":
            if required not in table:
                raise BadInput(f"`{required}` is missing")
        lists = axes_of({key: it for key, it in table.items() if it != []}, _LISTS)
        with within("include"):
            folders = [_include(folder, each) for each in lists.get("include", ())]
        folders.append(self.builder.cutlass.root / "examples/common")
        macros = tuple(lists.get("define", ()))
        for choices in product(axes_of(table, _AXES)):
            with within("source"):
                program = Program(_path(folder, choices["source"]), tuple(folders), macros).read()
            keys = {key: it for key, it in choices.items() if key not in ("source", "label")}
            yield _Listed(choices | lists, OwnKernel(_id(choices, macros), program, **keys))


def _path(folder: Path, text: str) -> Path:
    """Windows writes backslashes."""
    return folder / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (never raises)


def _include(folder: Path, text: str) -> Path:
    if not os.path.isdir(path := _path(folder, text)):  # noqa: PTH112 (a name may be too long)
        raise BadInput(f"{path} is not a folder")
    if (path / VERSION_HEADER.relative_to("include")).exists():
        raise BadInput(f"{path} holds a CUTLASS; leave it out, and give its tree as --cutlass-dir")
    return path


def _id(choices: Choices, macros: tuple[str, ...]) -> str:
    """From what the entry says, so it outlasts an edit of the file and a move of the checkout."""
    path = Path(choices["source"].replace("\\", "/"))
    place = path.name if path.is_absolute() else str(path)
    type = re.sub(r"\b(?:cutlass|cute)::(?:[a-z]\w*::)*", "", choices["type"])
    parts = [choices.get("label", place.removesuffix(path.suffix)), type, choices["arch"], *macros]
    parts += choices.get("flags", "").replace("+", "p"), "splitk" * choices.get("split_k", False)
    # With no dash, it meets no known fault's glob that is meant for a description.
    return ".".join("_".join(re.findall(r"\w+", part, re.ASCII)) for part in parts if part)
