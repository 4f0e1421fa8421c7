"""Where in the source each line of PTX comes from, by its `.loc` and `.file` directives."""

import itertools
import re
from pathlib import PurePath

_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')
_FILES = re.compile(rf"(?:{_FILE.pattern}.*\s*)+")
_PLACE = r"(\d+)\s+(\d+)\s+(\d+)"  # a file, a line and a column
_LOCATION = re.compile(rf"\s*\.loc\s+{_PLACE}(?:.*inlined_at\s+{_PLACE})?(.*)")
_CALLER = re.compile(r"@\[ *([^:]+:[1-9]\d*)")  # some releases of Triton give only this comment
_WRAPPER = re.compile(
    r"/include/(?:cute/|cutlass/(?:arch/|pipeline/|device_kernel)|crt/|sm_\d+_|device_)"
)


def read_sources(module: str, start: int, end: int) -> list[str]:
    """For each line of that stretch, words such as "a.hpp:3 from b.hpp:7, ", or none.

    Inlined calls follow from the innermost, less wrappers of instructions and calls within a file.
    """
    table = _FILES.search(module, start)  # each module of a library ends with its own
    paths = dict(_FILE.findall(table[0])) if table else {}
    names = {x: PurePath(path).name for x, path in paths.items() if not _WRAPPER.search(path)}
    chains: dict[tuple[str, ...], list[str]] = {}
    sources, source = [], ""
    for text in module[start:end].split("\n"):
        if found := _LOCATION.match(text):
            place, caller, comment = found.groups()[:3], found.groups()[3:6], found[7]
            file, line, _ = place
            own = [f"{names[file]}:{line}"] if file in names and int(line) else []
            chains[place] = own + chains.get(caller, _CALLER.findall(comment))
            by_file = itertools.groupby(chains[place], lambda it: it.rpartition(":")[0])
            source = " from ".join(next(places) for _, places in by_file)
        sources.append(source and f"{source}, ")
    return sources
