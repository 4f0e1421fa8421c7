"""A folder of built kernels: the cache, or binaries that travel to another machine.

    entries/<key>.json      one kernel: its library and machine code, or why it has none;
                            or what the compiler has said of a user's type
    libraries/<sha256>.so   kernels that were compiled together
    failures/<key>/         in the cache: what it takes to see a compile error again

Files are renamed into place, the library before its entries, so a reader sees a whole entry or
none. Whatever does not read back intact counts as absent.
"""

import contextlib
import hashlib
import os
import shutil
import struct
import tempfile
import time
from pathlib import Path

import msgspec

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.toolchain.binary import Binary, MachineCode, NotBuilt

FORMAT_VERSION = 1

Answers = dict[str, str]
"""C++ types as the compiler prints them, by the names of a probe's questions."""

_HEX = "[0-9a-f]" * 16
_OURS = f"entries/{_HEX}*.json", f"libraries/{_HEX}*.so", f"failures/{_HEX}"
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
_IN_USE_SECONDS = 6 * 3600  # another process may have yet to load what it found that long ago


class _Built(msgspec.Struct, tag="built"):
    library: str
    symbol: str
    code: MachineCode
    cuda: tuple[int, ...]


class _Failed(msgspec.Struct, tag="failed"):
    reason: str


class _Entry(msgspec.Struct):
    version: int
    kernel: _Built | _Failed


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._intact: set[Path] = set()

    def exists(self) -> bool:
        return (self.folder / "entries").is_dir()

    def processors(self) -> set[str]:
        """Those that its libraries were built for."""
        return set(map(processor_of, self.folder.glob("libraries/*.so"))) - {""}

    def get(self, key: str) -> Binary | NotBuilt | None:
        try:
            entry = msgspec.json.decode(self._entry(key).read_bytes(), type=_Entry)
            kernel = entry.kernel
            if entry.version != FORMAT_VERSION:
                return None
            if isinstance(kernel, _Failed):
                return NotBuilt(kernel.reason)
            library = self._library(kernel.library)
            if library not in self._intact and _digest(library) != kernel.library:
                return None
        except (OSError, ValueError, msgspec.DecodeError):
            return None
        self._intact.add(library)
        return Binary(library, kernel.symbol, kernel.code, kernel.cuda)

    def put(self, key: str, result: Binary | NotBuilt) -> Binary | NotBuilt:
        """Returns `result` with its library in this store."""
        kernel: _Built | _Failed
        if isinstance(result, NotBuilt):
            kernel = _Failed(result.reason)
        else:
            kernel = _Built(_digest(result.library), result.symbol, result.code, result.cuda)
            library = self._library(kernel.library)
            if library not in self._intact:
                write_whole(library, result.library.read_bytes())
                self._intact.add(library)
            result = Binary(library, result.symbol, result.code, result.cuda)
        write_whole(self._entry(key), msgspec.json.encode(_Entry(FORMAT_VERSION, kernel)))
        return result

    def get_answers(self, key: str) -> Answers | None:
        try:
            return msgspec.json.decode(self._entry(key).read_bytes(), type=Answers)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def put_answers(self, key: str, answers: Answers) -> Answers:
        write_whole(self._entry(key), msgspec.json.encode(answers))
        return answers

    def renew(self, key: str, binary: Binary) -> None:
        """Mark it as used now."""
        for path in self._entry(key), binary.library:
            with contextlib.suppress(OSError):  # someone else's cache
                os.utime(path)

    def prune(self, most_bytes: float) -> None:
        """Delete what was used longest ago, until the rest fits or may be in use."""
        found = []
        for path in (path for glob in _OURS for path in self.folder.glob(glob)):
            with contextlib.suppress(OSError):  # another process has pruned it
                size = sum(each.lstat().st_size for each in (path, *path.glob("*")))
                found.append((path.stat().st_mtime, size, path))
        total = sum(size for _, size, _ in found)
        for used, size, path in sorted(found):
            if total <= most_bytes or used > time.time() - _IN_USE_SECONDS:
                return
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            total -= size

    def _entry(self, key: str) -> Path:
        return self.folder / "entries" / f"{key}.json"

    def _library(self, digest: str) -> Path:
        return self.folder / "libraries" / f"{digest}.so"


def writable_folder(option: str, folder: Path) -> Path:
    """Make it now, and not after minutes of compiling."""
    folder = folder.expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(f"{option}: cannot write to a folder {folder}: {error.strerror}") from None
    return folder


def processor_of(program: Path) -> str:
    """From its ELF header. Empty if it has none."""
    with contextlib.suppress(OSError, struct.error), program.open("rb") as file:
        magic, machine = struct.unpack("<4s14xH", file.read(20))
        if magic == b"\x7fELF":
            return _ELF_MACHINES.get(machine, f"ELF machine {machine}")
    return ""


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_whole(path: Path, content: bytes) -> None:
    """However the process or the machine stops, the file is whole or as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as private:
        draft = Path(private, path.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
