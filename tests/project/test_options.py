"""Every option works in both spellings. The options come from --help, which their tables make."""

import re
import signal

import pytest

from harness import Background, run

OPTION = re.compile(r"^  (?:(-\w), )?(--[\w-]+)(\[=| [^ ]|)", re.M)


def commands_of(program):
    listing = run([program, "--help"]).stdout.partition("\nCommands:\n")[2].partition("\n\n")[0]
    return [[program, name] for name in re.findall(r"^  (\w\S*)", listing, re.M)]


def answer(*words):
    result = run(words, status=None, input="")
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize("program", ["trstub", "trview"])
def test_each_listed_option_is_taken_in_both_spellings(program):
    tried = 0
    for command in [[program], *commands_of(program)]:
        for short, long, value in OPTION.findall(run([*command, "--help"]).stdout):
            tried += 1
            if value == "[=":
                assert "Usage:" in run([*command, long, "--help"]).stdout
            elif value:
                for spelling in filter(None, (short, long)):
                    assert f"{spelling}: needs a value" in answer(*command, spelling)[2], command
            else:
                assert f"{long}: takes no value" in answer(*command, f"{long}=1")[2], command
                assert not short or answer(*command, short) == answer(*command, long), command
    assert tried > 50


TWICE = "int twice(int n) { return 2 * n; } int main(int argc, char **argv) { return twice(argc); }"


@pytest.mark.parametrize("options", [["-a"], ["-A", "twice@arg1"], ["-D", "2", "-Atwice@arg1"]])
def test_live_takes_its_own_letters_and_passes_on_the_rest(build, options):
    program = build("twice.c", text=TWICE)
    assert "twice(1)" in run(["trstub", "live", *options, "--", program], status=2).stdout


@pytest.mark.parametrize("command", [["live"], ["live", "--"]])
def test_the_words_after_a_program_are_the_programs(build, command):
    run(["trstub", *command, build("twice.c", text=TWICE), "-a", "--size", "-h"], status=8)


def test_live_attaches_with_a_letter(build):
    with Background([build("service.c")]) as service:
        service.expect("ready")
        assert "wait_for_line" in run(["trstub", "live", "-p", service.pid, "--duration",
                                       "50ms"]).stdout


def test_gdb_takes_a_range_with_a_letter_and_passes_on_readnow(build):
    run(["trstub", "record", build("twice.c", text=TWICE)], status=2)
    shown = run(["trstub", "gdb", "--core", "trstub.trace", "-r", "1000~2000", "-readnow", "-nx",
                 "-batch", "-ex", "info record"], merge=True).stdout
    assert 900 < int(re.search(r"Recorded (\d+) instr", shown)[1]) < 1100


def test_a_message_keeps_its_lines(build):
    program = build("double.c", "-w", text="""
        #include <stdlib.h>
        int main(void) { void *volatile block = malloc(9); free(block); free(block); }""")
    said = run(["trstub", "run", "--leaks", "malloc:free", program], status=-signal.SIGABRT).stderr
    assert re.search(r"double free of .*\n +allocated", said) and "\\x0a" not in said


def test_a_message_names_only_options_that_its_command_has(build):
    said = run(["trstub", "record", "--probe", "twice do snapshot:1", build("twice.c", text=TWICE)],
               status=2).stderr
    assert "last snapshot" in said and "--max-snapshots" not in said
