"""The session that ./quickstart shows."""

from harness import SOURCE, run


def test_the_example_steps_back_to_its_bug(build):
    program = build(SOURCE / "examples" / "orders.c", "-O0")
    script = SOURCE / "examples" / "orders.gdb"
    shown = run(["trstub", "gdb", "-nx", "-batch", "-x", script, "--", program], merge=True).stdout
    assert "SIGSEGV" in shown
    back = shown.rpartition("(gdb) reverse-continue")[2]
    assert "order->customer = NULL" in back and "credit = 40" in back and "  refuse\tat" in back
