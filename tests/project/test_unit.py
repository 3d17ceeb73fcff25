"""Runs the cmocka programs of tests/unit."""

import re

import pytest
from harness import BUILD, SOURCE, run

UNITS = sorted(path.stem for path in (SOURCE / "tests" / "unit").glob("*.c")
               if "cmocka_run_group_tests" in path.read_text())


@pytest.mark.parametrize("name", UNITS)
def test_unit(name):
    program = BUILD / "tests" / "unit" / name
    assert program.exists(), "list it in tests/local.mk, and run `make test-programs`"
    printed = run([program], merge=True).stdout
    if "[  SKIPPED ]" in printed:
        pytest.skip(" ".join(re.findall(rf"^{name}: (.*)", printed, re.M)[:1]) or name)
    assert "[       OK ]" in printed
