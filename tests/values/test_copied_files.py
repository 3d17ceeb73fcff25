"""A library's bytes are copied into the log while the program runs on."""

import shutil
import time
from pathlib import Path

from test_saved import crash, printed_by, record, serving, values_going_back


def test_a_library_that_is_rewritten_gives_no_wrong_value(build):
    """Only a file that has not changed for two seconds is copied late."""
    library = build("rewritten_library.c", "-DLIBRARY", "-shared", "-fPIC", output="table.so")
    program = build("rewritten_library.c")
    first, second, third, fourth = (Path(shutil.copy(library, name)).resolve() for name in "abcd")
    time.sleep(3.1)

    printed = printed_by(record(program, first, "closed"))
    with serving() as gdb:
        assert values_going_back(gdb) == printed

    Path("saved").unlink()
    printed = printed_by(crash(program, second, "closed", status=0,
                               options=["--snapshot-on", "exit"]))
    with serving() as gdb:
        assert values_going_back(gdb) == printed

    Path("saved").unlink()
    result = record(program, third, "open")
    assert "a file that it has mapped was written to" in result.stderr
    with serving() as gdb:
        assert values_going_back(gdb) == printed_by(result)[-1:]

    Path("saved").unlink()
    printed = printed_by(record(program, fourth, "touched"))
    with serving() as gdb:
        assert values_going_back(gdb) == printed
