"""A replay keeps its translations for the next one, which goes back just as exactly."""

import os
import re

import pytest
from harness import run

IN_FILE, MADE_AT_RUN_TIME = 0x1badc0de5eed1e55, 0x5ec2e75ec2e75ec2
PROGRAM = f"""
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
volatile unsigned long total, half = {MADE_AT_RUN_TIME // 2}, wide[40];
__attribute__((noinline)) void seen(unsigned long value) {{ printf("seen %lu\\n", value); }}
int main(void)
{{
    unsigned char *code = mmap(0, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\\x48\\xb8--------\\xc3", 11);
    memcpy(code + 2, &(unsigned long){{half * 2}}, 8);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    for (int round = 0; round < 3; round++) {{
        for (int i = 0; i < 3000000; i++)
            total = (total ^ {IN_FILE}) * 3 + ((unsigned long (*)(void))code)();
        seen(wide[round] = total);
    }}
}}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TRSTUB_NO_CACHE", raising=False)
    return tmp_path / "cache" / "trstub"


def go_back(program, *commands, options=""):
    commands = [f"target remote | trstub {options} --core saved -", *commands]
    return run(["gdb", "-nx", "-batch", *(f"-ex={each}" for each in commands), program]).stdout


def values_going_back(program, **options):
    shown = go_back(program, "break seen", *["reverse-continue"] * 3, **options)
    return re.findall(r"seen \(value=(?:value@entry=)?(\d+)", shown)[::-1]


def test_a_later_replay_uses_the_plain_code_of_files(build, folder):
    program = build("kept_replay.c", "-O1", "-g", text=PROGRAM)
    recorded = run(["trstub", "record", "--values", "--no-cache", "-o", "saved", "--", program])
    printed = re.findall(r"seen (\d+)", recorded.stdout)
    assert values_going_back(program, options="--no-cache") == printed
    assert not folder.exists()

    # So large a watchpoint adds code to every fragment, and none of that may be kept.
    assert printed[2] in go_back(program, "watch wide", "reverse-continue")
    assert values_going_back(program) == printed
    files = {path: path.read_bytes() for path in folder.iterdir()}
    own, = [path for path in files if IN_FILE.to_bytes(8, "little") in files[path]]
    assert not any(MADE_AT_RUN_TIME.to_bytes(8, "little") in each for each in files.values())

    os.utime(own, (1, 1))
    assert values_going_back(program) == printed
    assert own.stat().st_mtime > 1, "a file is marked whenever it is read"
    assert printed[2] in go_back(program, "watch wide", "reverse-continue")
