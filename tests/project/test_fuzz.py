"""What is built with AddressSanitizer and UBSan: the unit tests, and the fuzz targets on their
seeds and on each input that once found a fault. `make fuzz` looks for new ones."""

import re
from pathlib import Path

import pytest
from fuzz.campaign import MAX_BYTES, command, given_inputs
from fuzz.seeds import make_seeds
from harness import BUILD, run
from test_unit import UNITS


@pytest.fixture(autouse=True)
def sanitized_build():
    if not (BUILD / "sanitized" / "all.a").exists():
        pytest.skip("`make sanitized-programs` has not run; it needs clang and libclang-rt-dev")


@pytest.mark.parametrize("name", sorted(set(UNITS) - {"every_stop"}))
def test_unit_under_sanitizers(name):
    assert "[       OK ]" in run([BUILD / "sanitized" / f"unit-{name}"], merge=True).stdout


def test_each_target_passes_its_corpus():
    make_seeds()
    reached = {}
    for target in MAX_BYTES:
        inputs = given_inputs(target)
        options = "-runs=0", "-timeout=100", "-print_coverage=1"
        printed = run(command(target, *options, *inputs)).stderr
        assert f"files: {sum(len(list(Path(folder).iterdir())) for folder in inputs)} " in printed
        reached[target] = set(re.findall(r"^COVERED_FUNC: .* (\w+) \S+$", printed, re.M))
    # A seed that is refused at the door would leave a target with nothing to find.
    for target, functions in {
        "agent": {"run_collect", "agent_printf"},
        "core": {"take_files", "core_stack_unwind", "saved_read_memory", "pt_read"},
        "packets": {"read_history", "open_in_proc", "monitor"},
        "perf": {"write_mapping", "perf_file_build_id", "import_raw_pt", "call_stack_take"},
        "text": {"expression_compile", "interpret_routine", "pattern_list_matches", "window_open"},
        "trace": {"stored_blocks_read", "pt_read", "bts_read", "hit_decode", "read_record",
                  "mapping_names_take", "cpu_adopt_xstate"},
    }.items():
        assert functions - reached[target] == set()
