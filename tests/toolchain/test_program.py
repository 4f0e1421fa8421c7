"""What of a user's files is in the cache's key."""

import shutil

import pytest

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.toolchain.program import Program

FILES = {
    "src/gemm.cu": """\ufeff#include "beside.h"\r
        #  include <lib/angled.h>
        /* why */ #include"../above.h"
        #include \\\r\n "continued.h"
        #define CHOSEN "by_macro.h"
        #include CHOSEN
        #include GIVEN
        #if 0
        #include "inactive.h"
        #endif
        // #include "commented.h"
        #include <vector>
    """,
    "src/beside.h": '#include "gemm.cu"',
    "inc/lib/angled.h": '#include "deep.h"',
    "inc/lib/deep.h": "// caf\udce9, in Latin-1",
    **dict.fromkeys(["above.h", "inc/by_macro.h", "inc/given.h"], ""),
    **dict.fromkeys(["src/continued.h", "src/inactive.h"], ""),
}
UNUSED = ["src/commented.h", "src/other.cu", "inc/beside.h", "src/deep.h", "src/lib/angled.h"]


def digest(root, *macros):
    return (
        Program(root / "src/gemm.cu", (root / "inc",), ('GIVEN="given.h"', *macros)).read().digest
    )


@pytest.fixture
def root(tmp_path):
    for name, text in (FILES | dict.fromkeys(UNUSED, "")).items():
        (path := tmp_path / "one" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="surrogateescape"))
    return tmp_path / "one"


@pytest.mark.parametrize("name", [*FILES, *UNUSED])
def test_an_edit_changes_the_key_only_if_the_file_is_included(root, name):
    before = digest(root)
    with (root / name).open("a") as file:
        file.write("\nint edited;")
    assert (digest(root) != before) == (name in FILES)


def test_the_key_has_the_macros_and_no_path(root):
    assert digest(shutil.copytree(root, root.parent / "two")) == digest(root) != digest(root, "X")


def test_a_header_that_the_key_would_miss_is_refused(root):
    (root / "above.h").write_text("#define NAMED(x) #x\n#include NAMED(hidden.h)")
    with pytest.raises(BadInput, match=r"above\.h: the cache cannot follow `#include NAMED`"):
        digest(root)
