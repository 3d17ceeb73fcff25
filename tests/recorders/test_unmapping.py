"""Code that a system call takes away keeps its name in the history."""

from harness import run


def test_code_that_mremap_replaces_keeps_its_name(build):
    library = build("library.c", "-shared", "-fPIC", text="int replaced(void) { return 7; }")
    run(["trstub", "run", "-o", "core", "--", build("replaces_code.c", "-Wl,-z,now"), library],
        status=None)
    assert "replaced" in run(["trview", "replay", "core"]).stdout.replace("()", " ").split()
