import os
import time

from pytest_cutlass.toolchain.binary import Binary, MachineCode
from pytest_cutlass.toolchain.store import Store

DAY, SIZE = 86_400, 100_000


def stored(store, letter, days_ago):
    library = store.folder / "new.so"
    library.write_bytes(letter.encode() * SIZE)
    code = MachineCode({}, 1, 0, 0, 0, digest="0")
    binary = store.put(letter * 64, Binary(library, letter, code, (13,)))
    library.unlink()
    for path in binary.library, store.folder / f"entries/{letter * 64}.json":
        os.utime(path, (time.time() - days_ago * DAY,) * 2)
    return binary


def present(folder):
    return "".join(letter for letter in "abcd" if Store(folder).get(letter * 64))


def test_past_its_size_the_cache_drops_what_was_used_longest_ago(tmp_path):
    store = Store(tmp_path)
    oldest, *_ = (
        stored(store, letter, days) for letter, days in zip("abcd", (4, 3, 2, 1), strict=True)
    )
    store.renew("a" * 64, oldest)
    store.prune(5 * SIZE)
    assert present(tmp_path) == "abcd"
    store.prune(2.5 * SIZE)
    assert present(tmp_path) == "ad"


def test_what_a_run_may_be_using_and_what_is_not_ours_stay(tmp_path):
    store = Store(tmp_path)
    stored(store, "a", 0.1)
    stored(store, "b", 1)
    theirs = tmp_path / "libraries/libmine.so"
    theirs.touch()
    os.utime(theirs, (0, 0))
    store.prune(0)
    assert present(tmp_path) == "a"
    assert theirs.exists()
