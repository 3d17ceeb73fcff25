"""Watchpoints that the debug registers cannot hold, against each way of writing to memory."""

import pytest
from harness import Gdb, cpu_has

# Each case makes one write that reaches `watched`, and others just beside it.
WRITES = r"""
#include <string.h>
#include <unistd.h>
struct { char before[4096], watched[200], after[4096]; } data;
__thread char own[100];
long lanes[8] = {-900, -800, -700, 16, 300, 400, 500, 600}, many[40];
#define RUN(code, ...) asm volatile(code :: "D"(data.watched), "S"(lanes) : "memory", ##__VA_ARGS__)
#define CASE(name, code, ...) void name(void) { RUN(code, ##__VA_ARGS__); }
CASE(plain, "movb $1, 199(%%rdi)")
CASE(straddling, "pcmpeqb %%xmm0, %%xmm0; movups %%xmm0, -15(%%rdi)")
CASE(through_r11, "mov %%rdi, %%r11; mov $3, %%ecx; movb $1, (%%r11,%%rcx,8)", "r11", "rcx")
CASE(fixed, "movb $1, data+4100(%%rip)")
CASE(pushed, "mov %%rsp, %%rdx; lea 207(%%rdi), %%rsp; push $-1; mov %%rdx, %%rsp", "rdx")
CASE(filled, "sub $3000, %%rdi; mov $3001, %%ecx; mov $1, %%al; rep stosb", "rax", "rcx")
CASE(filled_down, "add $3000, %%rdi; mov $2802, %%ecx; mov $1, %%al; std; rep stosb; cld",
     "rax", "rcx")
CASE(bit, "mov $-8000, %%rdx; bts %%rdx, 1000(%%rdi)", "rdx")
CASE(scattered, "vmovdqu64 (%%rsi), %%zmm17; kxnorb %%k1, %%k1, %%k1;"
     "vpscatterqq %%zmm17, (%%rdi,%%zmm17,1)%{%%k1%}")
CASE(beside, "movq $-1, -8(%%rdi); movb $1, 200(%%rdi); sub $900, %%rdi; mov $900, %%ecx;"
     "mov $2, %%al; rep stosb", "rax", "rcx")
void thread_local(void) { own[getpid() % 100] = 1; }
void read_one(void) { many[0] = data.watched[77]; }
CASE(gathered, "vmovdqu (%%rsi), %%ymm5; vpcmpeqb %%ymm1, %%ymm1, %%ymm1;"
     "vpgatherqq %%ymm1, (%%rdi,%%ymm5,1), %%ymm0")
int main(int argc, char **argv) {
    WRITE();
    for (int i = 0; i < 40; i++)
        many[i] = i + 1;
    beside();
    _exit(0);
}
"""
NO_MORE = "No more reverse-execution history"


def at_the_end(build, case):
    program = build("writes.c", "-O0", "-mno-red-zone", f"-DWRITE={case}", text=WRITES)
    gdb = Gdb(program, stub=["--values"])
    gdb("break _exit", "continue", "delete")
    return gdb


@pytest.mark.parametrize("case", ["plain", "straddling", "through_r11", "fixed", "pushed", "filled",
                                  "filled_down", "bit", "scattered", "thread_local"])
def test_a_large_watchpoint_stops_at_the_write(build, case):
    if case == "scattered" and not cpu_has("avx512dq"):
        pytest.skip("this CPU lacks AVX-512")
    with at_the_end(build, case) as gdb:
        gdb("watch own" if case == "thread_local" else "watch data.watched")
        assert "New value = '\\000' <repeats" in gdb("reverse-continue")
        assert gdb("info symbol $pc").startswith(f"{case} + ")
        assert "Old value = '\\000' <repeats" in gdb("continue")


@pytest.mark.parametrize("case", ["read_one", "gathered"])
def test_a_large_read_watchpoint_ignores_what_is_beside_it(build, case):
    if case == "gathered" and not cpu_has("avx2"):
        pytest.skip("this CPU lacks AVX2")
    with at_the_end(build, case) as gdb:
        gdb("rwatch data.watched", "reverse-continue")
        assert gdb("info symbol $pc").startswith(f"{case} + ")


def test_a_small_watchpoint_stops_at_the_rep_instruction_that_wrote(build):
    with at_the_end(build, "filled") as gdb:
        gdb("watch data.before[2000]", "reverse-continue")
        assert "rep stos" in gdb("x/i $pc")


def test_many_watchpoints_fire_in_order_and_are_refused_in_the_present(build):
    with at_the_end(build, "plain") as gdb:
        gdb(*(f"watch many[{i}]" for i in range(0, 40, 4)))
        for i in reversed(range(0, 40, 4)):
            assert f"Old value = {i + 1}\nNew value = 0" in gdb("reverse-continue")
        for i in range(0, 40, 4):
            assert f"New value = {i + 1}" in gdb("continue")
        assert NO_MORE in gdb("continue") and "four debug registers" in gdb.output
        assert "exited normally" in gdb("delete", "continue", "continue")


def test_a_large_watchpoint_comes_back_to_the_checkpoints_that_it_left(build):
    program = build("long_way.c", "-O0", text="""
        struct { int all[64]; } large;
        long small, *volatile pointer = &small;
        void middle(void) {}
        int main(void) {
            large.all[1] = 1;
            for (long i = 0; i < 150000000; i++)
                *pointer = i;
            middle();
        }""")
    with Gdb(program, stub=["--values"]) as gdb:
        gdb("continue", "tbreak long_way.c:7", "reverse-continue", "watch large")
        gdb("tbreak middle", "continue", "disable", "stepi", "enable")
        assert "New value = {all = {0 <repeats" in gdb("reverse-continue")
