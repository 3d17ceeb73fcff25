"""What a process has turned on before trstub attaches, and what is done to it from outside."""

import os
import re
import time
from pathlib import Path

import pytest
from harness import Background, gdb_batch, run, wait_until
from harness.transparency import RECORD, SKIPPED, assert_all_recorded

SUBJECT = r"""
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
__attribute__((noipa)) int answer(void) { return 1; }
static char selector;
static int memory;
static void on_call(int signal) { selector = 0; dprintf(1, "intercepted\n"); }
static int is(const char *a, const char *b) { return strcmp(a, b) == 0; }
int main(int argc, char **argv)
{
    signal(SIGSYS, on_call);
    if ((is(argv[1], "dispatch") && prctl(PR_SET_SYSCALL_USER_DISPATCH, 1, 0, 0, &selector)) ||
        (is(argv[1], "tsc") && prctl(PR_SET_TSC, PR_TSC_SIGSEGV)) ||
        (is(argv[1], "locked") && mlockall(MCL_CURRENT | MCL_FUTURE)) ||
        (is(argv[1], "memory") && (memory = open("/proc/self/mem", O_RDWR)) < 0))
        return 77;
    dprintf(1, "ready %p\n", answer);
    for (char line[2]; read(0, line, 1) == 1;) {
        int before = answer();
        if (memory)
            pwrite(memory, "\xb8\x02\0\0\0\xc3", 6, (long)answer);
        selector = 1;
        syscall(SYS_getpid);
        selector = 0;
        dprintf(1, "answers %d %d\n", before, answer());
    }
    dprintf(1, "handler kept %d\n", signal(SIGSYS, SIG_DFL) == on_call);
}
"""


@pytest.fixture
def subject(build):
    return build("found_state.c", "-O1", "-w", text=SUBJECT)


def status_of(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.parametrize("mode, output", [
    ("dispatch", "intercepted\nanswers 1 1"), ("tsc", "answers 1 1"), ("locked", "answers 1 1"),
    ("memory", "answers 1 2")], ids=lambda text: text.split()[0])
def test_attaching_finds_what_is_on(subject, mode, output):
    if run([subject, mode], input="", status=None).returncode == SKIPPED:
        pytest.skip(f"this machine does not allow the mode {mode}")
    with Background([subject, mode]) as process:
        process.expect("ready")
        with Background([*RECORD[:-1], "-p", process.pid]) as stub:
            wait_until(lambda: status_of(process.pid, "TracerPid"))
            process.send("")
            process.expect(output)
            assert status_of(process.pid, "VmLck") < 8192
            process.process.stdin.close()
            process.expect("handler kept 1")
            assert stub.wait() == 0
    if mode == "dispatch":
        assert "runs on unrecorded: it intercepts its own system calls" in stub.output
    else:
        assert_all_recorded()


def test_code_that_is_written_from_outside(subject):
    with Background([*RECORD, "sh", "-c", f"echo pid $$; exec {subject} plain"]) as stub:
        pid, address = stub.expect(r"pid (\d+)\nready (\w+)\n").groups()
        stub.send("")
        stub.expect("answers 1 1")
        memory = os.open(f"/proc/{pid}/mem", os.O_WRONLY)
        os.pwrite(memory, b"\xb8\x02\0\0\0\xc3", int(address, 16))
        os.close(memory)
        time.sleep(0.1)
        stub.send("")
        assert stub.expect(r"answers (\d \d)")[1] == "2 2"


def test_a_process_that_is_stepped_for_long_is_named_once(build):
    program = build("aligned.c", "-O1", text="""
        int main(void) {
            __asm__ volatile("pushf; orl $0x40000, (%rsp); popf; mov $3000, %ecx;"
                             "1: dec %ecx; jnz 1b; pushf; andl $~0x40000, (%rsp); popf");
        }""")
    assert re.fullmatch(r"trstub: process \d+ is often stepped.* alignment-check flag\n",
                        run([*RECORD, program]).stderr)


@pytest.mark.parametrize("name", ["fnstenv_has_the_last_instruction", "fninit_clears_it"])
def test_x87_pointer_with_values(build, name):
    shown = gdb_batch(build("transparent/x87.c", "-O1", "-lm"), "continue", "reverse-stepi",
                      "continue", "continue", args=[name], stub=["--values"], status=None)
    assert "exited normally" in shown and "departed" not in shown


def test_a_probe_never_faults(build):
    result = run(["trstub", "run", "--recorder", "soft", "--probe", "look if *pointer == 1", "--",
                  build("vanishing.c", "-O1", "-w")])
    assert result.stdout == "handlers kept 1 1\n"
