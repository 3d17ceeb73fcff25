"""GDB's `trstub` commands. Load them with `source trstub_gdb.py`; `trstub gdb` does that itself.

They read the history from the stub if GDB is connected to one, and otherwise from the core.
"""

import os
import re
import sys
from typing import Any, Dict, List, Optional, Tuple

import gdb

# The modules lie beside this file.
sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
try:
    import trstub
    from trstub_origin import Origin
    from trstub_record import use_values  # noqa: F401 (`trstub gdb` calls it)
    from trstub_stub import (breakpoints_disabled, has_values, read_object, send_packet, thread_id,
                             values_state)
finally:
    del sys.path[0]

MAX_CALLERS = 10000
WINDOW_GROWTH = 4
GET_VALUES = "run the program under `trstub gdb --values`"


def sysroot() -> Optional[str]:
    folder = gdb.parameter("sysroot")
    if isinstance(folder, str) and os.path.isdir(folder):
        return folder
    return os.environ.get("TRSTUB_SYSROOT") or None


def describe_targets() -> str:
    try:
        return gdb.execute("info target", to_string=True) or ""
    except UnicodeDecodeError as error:  # a file's name need not be UTF-8
        return os.fsdecode(error.object)


class Traces:
    """Finds the trace of the selected inferior, and keeps a core open between commands."""

    def __init__(self) -> None:
        self.cores: Dict[Tuple[str, Optional[str], int], trstub.Trace] = {}

    def current(self) -> trstub.Trace:
        if gdb.selected_thread() is None:
            raise gdb.GdbError("There is no process and no core.")
        targets = describe_targets()
        core = re.search(r"^Local core dump file:\n\s*`(.*?)',\s+file type", targets,
                         re.M | re.S)
        if core:
            key = (core[1], sysroot(), os.stat(core[1]).st_mtime_ns)
            if key not in self.cores:
                self.cores = {key: trstub.Trace(core[1], sysroot())}
            return self.cores[key]
        if not re.search(r"^(Extended r|R)emote (serial )?target", targets, re.M):
            raise gdb.GdbError("This process does not run under trstub; start it with "
                               "`trstub gdb -- PROG`.")
        history = read_object("trstub-trace")
        packed = os.fsdecode(read_object("trstub-packed"))  # The stub may be on another machine.
        return trstub.Trace(history, sysroot(), packed if os.access(packed, os.R_OK) else None)


def real_callers() -> List[Tuple[int, bool]]:
    """The callers on the selected thread's stack, as far as GDB can unwind it."""
    callers: List[Tuple[int, bool]] = []
    recording = gdb.current_recording()
    if values_state() == "past" or (recording and recording.method == "btrace"
                                    and recording.replay_position is not None):
        return callers
    unreal = gdb.INLINE_FRAME, gdb.TAILCALL_FRAME, gdb.SIGTRAMP_FRAME
    called_by_gdb = gdb.DUMMY_FRAME  # type: ignore[attr-defined]
    interrupted = False
    try:
        frame: Optional[gdb.Frame] = gdb.newest_frame()
        while frame and frame.type() != called_by_gdb and len(callers) < MAX_CALLERS:
            if frame.type() not in unreal:
                callers.append((int(frame.pc()), interrupted))
            interrupted = frame.type() == gdb.SIGTRAMP_FRAME or (
                interrupted and frame.type() in unreal)
            frame = frame.older()
    except gdb.error:
        pass  # The stack is smashed from here on.
    return callers[1:]


def count_from(words: List[str], usage: str, default: int) -> int:
    if len(words) > 1 or (words and not re.fullmatch(r"[0-9]{1,9}", words[0])):
        raise gdb.GdbError(f"Usage: {usage}")
    return int(words[0]) if words else default


class Prefix(gdb.Command):
    """Show what trstub has recorded."""

    def __init__(self) -> None:
        super().__init__("trstub", gdb.COMMAND_STACK, gdb.COMPLETE_NONE, True)

    def invoke(self, argument: str, from_tty: bool) -> None:
        if argument:
            raise gdb.GdbError(f'Undefined trstub command: "{argument}".  Try "help trstub".')
        gdb.execute("help trstub")


class TraceCommand(gdb.Command):
    def __init__(self, name: str, traces: Traces) -> None:
        super().__init__(f"trstub {name}", gdb.COMMAND_STACK, gdb.COMPLETE_NONE)
        self.traces = traces

    def describe(self, trace: trstub.Trace, words: List[str]) -> str:
        raise NotImplementedError

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.dont_repeat()
        try:
            gdb.write(self.describe(self.traces.current(), gdb.string_to_argv(argument)))
        except (trstub.Error, OSError) as error:
            raise gdb.GdbError(str(error)) from None


class History(TraceCommand):
    """Show the selected thread's last calls, with repeats folded.
Usage: trstub history [-libraries] [LINES]
With -libraries, also show the calls inside system libraries."""

    def describe(self, trace: trstub.Trace, words: List[str]) -> str:
        rest = [word for word in words if word != "-libraries"]
        lines = count_from(rest, "trstub history [-libraries] [LINES]", 0)
        return trace.history(thread_id(gdb.selected_thread()), lines, rest != words)


class Backtrace(TraceCommand):
    """Show the selected thread's stack, rebuilt from its history.
Usage: trstub backtrace [FRAMES]
It is right even when the stack is smashed: stack memory supplies only the frames
that are older than the history, and only if it agrees with the history.
At most 200 frames are shown; give 0 for all."""

    def describe(self, trace: trstub.Trace, words: List[str]) -> str:
        limit = count_from(words, "trstub backtrace [FRAMES]", 200)
        return trace.backtrace(thread_id(gdb.selected_thread()), limit, real_callers())


class Threads(TraceCommand):
    """Show where in the program each thread is, and what it waits in.
Usage: trstub threads"""

    def describe(self, trace: trstub.Trace, words: List[str]) -> str:
        if words:
            raise gdb.GdbError("Usage: trstub threads")
        known = {thread.tid for thread in trace.threads}
        lines = []
        for thread in sorted(gdb.selected_inferior().threads(), key=lambda each: int(each.num)):
            tid = thread_id(thread)
            mark = "*" if thread == gdb.selected_thread() else " "
            text = trace.whereabouts(tid) if tid in known else f"thread {tid} has no history\n"
            lines.append(f"{mark} {thread.num:<4} {text}")
        return "".join(lines)


class Last(gdb.Command):
    """Go back to the latest write that changed an expression.
Usage: trstub last EXPR
This needs values in the past, which `trstub gdb` records unless it is given --no-values."""

    def __init__(self) -> None:
        super().__init__("trstub last", gdb.COMMAND_RUNNING, gdb.COMPLETE_EXPRESSION)

    def invoke(self, argument: str, from_tty: bool) -> None:
        if not argument:
            raise gdb.GdbError("Usage: trstub last EXPR")
        if not has_values():
            raise gdb.GdbError(f"This process has no values in its past; {GET_VALUES}.")
        with breakpoints_disabled():
            before = set(gdb.breakpoints())
            try:
                gdb.execute(f"watch -location {argument}", to_string=True)
                gdb.execute("reverse-continue")
            except gdb.error as error:
                raise gdb.GdbError(str(error)) from None
            finally:
                for each in set(gdb.breakpoints()) - before:
                    each.delete()


class CheckWatchpoints(gdb.Command):
    """Refuse to go backwards with a watchpoint that could never fire.
GDB's commands that resume the program call this by themselves."""

    WATCHPOINTS = (gdb.BP_WATCHPOINT, gdb.BP_HARDWARE_WATCHPOINT, gdb.BP_READ_WATCHPOINT,
                   gdb.BP_ACCESS_WATCHPOINT)

    def __init__(self) -> None:
        super().__init__("trstub check-watchpoints", gdb.COMMAND_OBSCURE, gdb.COMPLETE_NONE)
        hooks = {"until": "", "advance": ""}
        for command in ("continue", "step", "next", "stepi", "nexti", "finish"):
            hooks.update({command: "", f"reverse-{command}": "reverse"})
        for command, direction in hooks.items():
            if "User command" not in defined_hook(command):
                gdb.execute(f"define hook-{command}\ntrstub check-watchpoints {direction}\nend")

    def invoke(self, argument: str, from_tty: bool) -> None:
        if (argument or gdb.parameter("exec-direction")) != "reverse":
            return
        recording = gdb.current_recording()
        for each in gdb.breakpoints() if recording and recording.method == "btrace" else ():
            if each.enabled and each.type in self.WATCHPOINTS and each.expression != "$pc":
                raise gdb.GdbError(
                    f"Watchpoint {each.number} would never fire: `record btrace` has branches and "
                    f"no values. Delete it, or {GET_VALUES}.")


def defined_hook(command: str) -> str:
    try:
        return gdb.execute(f"show user hook-{command}", to_string=True) or ""
    except gdb.error:
        return ""


def ask_stub(limit: int = 0) -> int:
    """Returns how many instructions of the selected thread GDB may have, or 0 if it has them all.
    A `limit` sets that number for the next time that GDB reads the history."""
    return int(send_packet(f"Qtrstub-window:{thread_id(gdb.selected_thread()):x},{limit:x}"), 16)


def record() -> Any:
    current = gdb.current_recording() if gdb.selected_thread() else None
    return current if current and current.method == "btrace" else None


def distance_from_end() -> int:
    position = record() and record().replay_position
    return int(record().end.number - position.number) if position else 0


def go_to(distance: int) -> None:
    place = record().end.number - distance if distance else "end"
    gdb.execute(f"record goto {place}", to_string=True)


def widen(distance: Optional[int] = None) -> bool:
    """Reads more history if the selected thread stands at the start of what GDB has, and returns
    whether it did. The thread then stands `distance` from the end, or else where it stood."""
    position = record() and record().replay_position
    window = ask_stub() if position and position.number == record().begin.number else 0
    if not window:
        return False
    distance = distance_from_end() if distance is None else distance
    gdb.write(f"trstub: reading further back, up to {WINDOW_GROWTH * window} instructions...\n")
    gdb.flush()
    go_to(0)
    ask_stub(WINDOW_GROWTH * window)
    gdb.execute("maintenance btrace clear")
    gdb.execute("info record", to_string=True)  # This makes GDB read the history.
    go_to(distance)
    return True


class Reverse(gdb.Command):
    """Takes the place of one of GDB's reverse commands, and carries it on into a wider window."""

    at_breakpoint = False

    def __init__(self, forward: str) -> None:
        name = f"reverse-{forward}"
        self.__doc__ = (gdb.execute(f"help {name}", to_string=True) or "").strip()
        if self.__doc__.startswith(name):  # GDB adds the line of aliases by itself.
            self.__doc__ = self.__doc__.partition("\n")[2]
        super().__init__(name, gdb.COMMAND_RUNNING)
        self.forward = forward

    def run(self, argument: str) -> None:
        # `continue` carries on from the old window's start. The others must begin again, from the
        # frame that was selected.
        resumes = self.forward == "continue"
        origin = None if resumes else distance_from_end()
        level = gdb.selected_frame().level()
        gdb.execute(f"{self.forward} {argument}")
        while not Reverse.at_breakpoint and widen(origin):
            if not resumes:
                gdb.execute(f"frame {level}", to_string=True)
            gdb.execute(f"{self.forward} {'' if resumes else argument}")

    def invoke(self, argument: str, from_tty: bool) -> None:
        direction = gdb.parameter("exec-direction")
        try:
            gdb.execute("set exec-direction reverse")
            self.run(argument)
        except gdb.error as error:
            raise gdb.GdbError(str(error)) from None
        finally:
            gdb.execute(f"set exec-direction {direction}")


def note_stop(event: Any) -> None:
    Reverse.at_breakpoint = hasattr(event, "breakpoints")


def widen_at_prompt() -> None:
    """Serves the other ways back, such as `record goto begin` and `set exec-direction`."""
    try:
        if widen():
            gdb.write("trstub: the history now goes further back from here.\n")
    except (gdb.error, ValueError):
        pass  # The user has connected to another target.


def widen_on_demand() -> None:
    """GDB reads a history whole, and slowly, so the stub at first gives it a window on the newest
    part. `trstub gdb --core` calls this to have the window widened when GDB reaches its start."""
    connection = getattr(gdb.selected_inferior(), "connection", None)
    if hasattr(connection, "send_packet"):  # That takes GDB 12.
        ask_stub()
        for forward in ("continue", "step", "next", "stepi", "nexti", "finish"):
            Reverse(forward)
        gdb.events.stop.connect(note_stop)
        gdb.events.before_prompt.connect(widen_at_prompt)


def register() -> None:
    traces = Traces()
    Prefix()
    History("history", traces)
    Backtrace("backtrace", traces)
    Threads("threads", traces)
    Last()
    Origin()
    CheckWatchpoints()


register()
