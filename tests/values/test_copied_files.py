"""A large library's bytes are copied into the log while the program runs on."""

import shutil
import time
from pathlib import Path

import pytest
from harness import run
from test_saved import crash, printed_by, record, serving, values_going_back

WRITTEN = "a file that it has mapped was written to"


@pytest.fixture(scope="module")
def libraries(build, tmp_path_factory):
    """Only a file that has not changed for two seconds is copied late."""
    folder = tmp_path_factory.mktemp("libraries")
    flags = "-DLIBRARY", "-shared", "-fPIC"
    for name in "record", "core", "open", "patched":
        shutil.copy(build("rewritten_library.c", *flags), folder / name)
    shutil.copy(build("rewritten_library.c", *flags, "-DWORDS=100000"), folder / "small")
    time.sleep(3.1)
    return folder


def going_back():
    with serving() as gdb:
        return values_going_back(gdb)


def test_a_library_may_be_rewritten_once_it_is_closed(build, libraries):
    program = build("rewritten_library.c")
    assert printed_by(record(program, libraries / "record", "closed")) == going_back()
    Path("saved").unlink()
    result = crash(program, libraries / "core", "closed", status=0,
                   options=["--snapshot-on", "exit"])
    assert printed_by(result) == going_back()


def test_the_past_begins_again_when_an_open_library_is_rewritten(build, libraries):
    result = record(build("rewritten_library.c"), libraries / "open", "open")
    assert WRITTEN in result.stderr
    assert printed_by(result)[-1:] == going_back()


def test_bytes_that_are_patched_through_a_mapping_are_not_taken_for_the_old(build, libraries):
    """Whether the copy comes before the patch depends on the machine's speed."""
    result = record(build("rewritten_library.c"), libraries / "patched", "patched")
    checked = run(["trstub", "check", "saved"], status=None, merge=True).stdout
    assert "departed" not in checked
    assert WRITTEN in result.stderr or printed_by(result) == going_back()


def test_a_small_library_may_be_touched(build, libraries):
    program = build("rewritten_library.c", "-DWORDS=100000")
    assert printed_by(record(program, libraries / "small", "touched")) == going_back()
