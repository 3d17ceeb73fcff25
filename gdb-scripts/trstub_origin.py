"""The command `trstub origin`, which follows a value back to where it came from.

The replayer finds each hop and moves there, so GDB describes it with the frames of that moment.
"""

import re
from collections import Counter
from enum import IntEnum
from typing import Iterator, List, NamedTuple, Optional, Tuple

import gdb
from trstub_history import go_as_aimed
from trstub_stub import ask, has_values, thread_id

MOST_HOPS = 200
MOST_BYTES = 1 << 20
MOST_FRAMES = 40
# A load that comes up this often is in a loop that only passes the value round.
REPEATS_BEFORE_SKIPPING = 3
SYSTEM_CODE = re.compile(r"(/usr)?/lib(64)?/|/usr/include/|/rustc/")

# The general registers in the order of machine code, each with its parts of 8, 4, 2 and 1 bytes.
GENERAL = ([(f"r{x}x", f"e{x}x", f"{x}x", f"{x}l") for x in "acdb"]
           + [(f"r{x}", f"e{x}", x, f"{x}l") for x in ("sp", "bp", "si", "di")]
           + [(f"r{n}", f"r{n}d", f"r{n}w", f"r{n}l") for n in range(8, 16)])
PART_BYTES = 8, 4, 2, 1

# These three are numbered as in server/replay/play/storage.h and hop.h.
Home = IntEnum("Home", "NONE MEMORY GENERAL VECTOR", start=0)
Question = IntEnum("Question", "VALUE CHANGE FAULT CAUGHT_FAULT", start=0)
Kind = IntEnum("Kind", "NONE COPIED BAD_POINTER BAD_TARGET BAD_DIVISOR COMPUTED SYSCALL SIGNAL "
               "SHARED OUTSIDE THREAD_BEGINS PAST_BEGINS", start=0)

WORDING = {
    Kind.COPIED: "{to} was copied from {source}",
    Kind.BAD_POINTER: "the bad address comes from {to}",
    Kind.BAD_TARGET: "the bad target comes from {to}",
    Kind.BAD_DIVISOR: "the divisor is {to}",
    Kind.COMPUTED: "origin: {to} was computed by `{instruction}`",
    Kind.SYSCALL: "origin: {to} came from the system call {call}",
    Kind.SIGNAL: "origin: {to} was written by the kernel as it delivered a signal",
    Kind.SHARED: "origin: {to} came by way of shared memory, at `{instruction}`",
    Kind.OUTSIDE: "origin: {to} was written from outside the program, as by a debugger",
    Kind.THREAD_BEGINS: "origin: {to} was there when thread {tid} began",
    Kind.PAST_BEGINS: "origin: {to} was already there where the recorded past begins",
}


class Storage(NamedTuple):
    home: int
    number: int
    begin: int  # an address, or an offset into the register
    size: int

    def __str__(self) -> str:
        if self.home == Home.MEMORY:
            symbol = re.search(r"<.*>", gdb.execute(f"output/a {self.begin}", to_string=True) or "")
            return f"*{self.begin:#x}" + (f" {symbol[0]}" if symbol else "")
        end = self.begin + self.size
        if self.home == Home.VECTOR:
            name = f"${'xmm' if end <= 16 else 'ymm' if end <= 32 else 'zmm'}{self.number}"
        elif not self.begin and self.size in PART_BYTES:
            return f"${GENERAL[self.number][PART_BYTES.index(self.size)]}"
        else:
            name = f"${GENERAL[self.number][0]}"
        return f"{name}[{self.begin}:{end}]"


NOWHERE = Storage(Home.NONE, 0, 0, 0)


class Hop(NamedTuple):
    kind: Kind
    tid: int
    value: int
    to: Storage
    source: Storage
    call: str


def register_named(name: str) -> Optional[Storage]:
    name = "rsp" if name == "sp" else name
    for number, parts in enumerate(GENERAL):
        if name in parts:
            return Storage(Home.GENERAL, number, 0, PART_BYTES[parts.index(name)])
    if name in ("ah", "ch", "dh", "bh"):
        return Storage(Home.GENERAL, "acdb".index(name[0]), 1, 1)
    vector = re.fullmatch(r"([xyz])mm(\d+)", name)
    return Storage(Home.VECTOR, int(vector[2]), 0, 16 << "xyz".index(vector[1])) if vector else None


def where_callees_keep(register: Storage) -> Storage:
    """A register of an outer frame is on the stack, if a function that it has called saved it."""
    frame = gdb.selected_frame().newer()
    while frame and register.home == Home.GENERAL:
        text = gdb.execute(f"info frame level {frame.level()}", to_string=True) or ""
        saved = re.search(rf"\b{GENERAL[register.number][0]} at (0x\w+)", text)
        if saved:
            return Storage(Home.MEMORY, 0, int(saved[1], 16) + register.begin, register.size)
        frame = frame.newer()
    return register


def find_bits(parent: gdb.Type, name: str) -> Optional[range]:
    """Where a member is, if it is a bit field. It may be in a base class or an unnamed member."""
    for field in parent.fields():
        begin = getattr(field, "bitpos", None)
        if begin is None:
            continue
        if field.name == name and not field.is_base_class:
            return range(begin, begin + field.bitsize) or None
        is_inner = (field.is_base_class or not field.name) and not field.bitsize
        bits = find_bits(field.type.strip_typedefs(), name) if field.type and is_inner else None
        if bits:
            return range(begin + bits.start, begin + bits.stop)
    return None


def bit_field_named(expression: str) -> Optional[Storage]:
    """GDB gives a bit field the address and the size of a whole word, which has other members."""
    member = re.fullmatch(r"(.+)(?:\.|->)\s*([A-Za-z_]\w*)", expression)
    try:
        parent = gdb.parse_and_eval(member[1] if member else "*this")
        while parent.type.strip_typedefs().code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF):
            parent = parent.referenced_value()
        if not member and gdb.lookup_symbol(expression)[0]:
            return None
        bits = find_bits(parent.type.strip_typedefs(), member[2] if member else expression)
    except (gdb.error, TypeError):  # It is no member of a structure.
        return None
    if not bits or parent.address is None:
        return None
    first, last = bits[0] // 8, bits[-1] // 8
    return Storage(Home.MEMORY, 0, int(parent.address) + first, last - first + 1)


def storage_of(expression: str) -> Storage:
    value = gdb.parse_and_eval(expression)
    if value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    size = value.type.sizeof
    if not 0 < size <= MOST_BYTES:
        raise gdb.GdbError(f"{expression} has {size} bytes; name a value of 1 to {MOST_BYTES}.")
    if value.address is not None:
        value.fetch_lazy()
        return bit_field_named(expression) or Storage(Home.MEMORY, 0, int(value.address), size)
    if value.is_optimized_out:
        raise gdb.GdbError(f"{expression} has been optimized out here; try a moment or a frame "
                           "in which GDB can print it.")
    named = re.fullmatch(r"\$(\w+)(?:\.\w+(?:\[(\d+)\])?)?", expression)
    try:
        gdb.parse_and_eval(f"&({expression})")
    except gdb.error as error:  # GDB tells of a variable's register only in this message.
        named = named or re.search(r"is in register \$(\w+)()", str(error))
    register = register_named(named[1]) if named else None
    if not named or not register:
        raise gdb.GdbError(f"{expression} is neither in memory nor in one general or vector "
                           "register; name a variable or a register that it is worked out from.")
    return where_callees_keep(register._replace(begin=register.begin + int(named[2] or 0) * size,
                                                size=min(size, register.size)))


def select_thread(tid: int) -> bool:
    for thread in gdb.selected_inferior().threads():
        if thread_id(thread) == tid:
            thread.switch()
            return True
    return False


def move() -> None:
    """GDB reports the end of history if the thread that it steps is not there afterwards, so this
    steps the first one."""
    select_thread(gdb.selected_inferior().pid)
    go_as_aimed(quietly=True)


def go_to_hop(question: Question, tid: int, storage: Storage) -> Hop:
    ask("Qtrstub-aim-origin:" + ",".join(f"{field:x}" for field in (question, tid, *storage)))
    move()
    numbers, _, call = ask("qtrstub-hop").decode().partition(";")
    kind, tid, value, *rest = (int(field, 16) for field in numbers.split(","))
    return Hop(Kind(kind), tid, value, Storage(*rest[:4]), Storage(*rest[4:]), call)


def describe_frame(frame: gdb.Frame) -> str:
    place = frame.find_sal()
    name = frame.name() or f"{int(frame.pc()):#x}"
    if place.symtab:
        return f"{name} at {place.symtab.filename}:{place.line}"
    library = gdb.solib_name(int(frame.pc()))
    return f"{name} in {library.rpartition('/')[2]}" if library else name


def is_users(frame: gdb.Frame) -> bool:
    symtab = frame.find_sal().symtab
    library = (gdb.solib_name(int(frame.pc())) or "").replace("target:", "")
    return bool(symtab) and not any(map(SYSTEM_CODE.match, (symtab.filename, library)))


def frames() -> Iterator[gdb.Frame]:
    frame: Optional[gdb.Frame] = gdb.newest_frame()
    try:
        while frame and frame.level() < MOST_FRAMES:
            yield frame
            frame = frame.older()
    except gdb.error:
        pass  # The stack is smashed from here on.


def is_outside_libc(frame: gdb.Frame) -> bool:
    return "/libc.so" not in (gdb.solib_name(int(frame.pc())) or "")


def source_line(frame: gdb.Frame) -> Optional[str]:
    place = frame.find_sal()
    try:
        with open(place.symtab.fullname(), errors="replace") as file:
            return f"{place.line}\t{file.readlines()[place.line - 1].strip()}"
    except (OSError, IndexError):
        return None


def describe_place(tid: int) -> List[str]:
    """Code of the system's is shown with its caller."""
    users = next((frame for frame in frames() if is_users(frame)), None)
    caller = users or next((frame for frame in frames() if is_outside_libc(frame)), None)
    lines = [f"thread {tid}, {describe_frame(gdb.newest_frame())}"]
    if caller and caller.level():
        lines[0] += f", called from {describe_frame(caller)}"
    text = source_line(users) if users else None
    return lines + [text] if text else lines


def current_instruction() -> str:
    frame = gdb.newest_frame()
    try:
        text = str(frame.architecture().disassemble(int(frame.pc()))[0]["asm"])
    except gdb.error:
        return "?"
    return " ".join(text.partition("#")[0].split())


class Trail:
    """Prints hops, and leaves out a place that is the same as the one before."""

    def __init__(self) -> None:
        self.count = 0
        self.place: List[str] = []

    def show(self, hop: Hop, sought: Storage) -> None:
        is_there = select_thread(hop.tid) and hop.kind != Kind.PAST_BEGINS
        to = f"{hop.to} = {hop.value:#x}" if hop.to.size <= 8 else f"{hop.to} ({hop.to.size} bytes)"
        if hop.to.size < sought.size and (hop.to.home != Home.GENERAL or hop.to.size < 4):
            to += f" ({hop.to.size} of the {sought.size} bytes)"
        text = WORDING[hop.kind].format(
            to=to, source=hop.source if hop.source.home else "", call=hop.call, tid=hop.tid,
            instruction=current_instruction() if is_there else "")
        if hop.kind == Kind.COPIED and hop.call:
            text += f" by the system call {hop.call}"
        place = describe_place(hop.tid) if is_there else []
        gdb.write(f"#{self.count:<3}{text}\n")
        for line in place[:1] if place == self.place else place:
            gdb.write(f"      {line}\n")
        gdb.flush()
        self.count += 1
        self.place = place


def go_to_fault(tid: int) -> Hop:
    """A thread that is in a signal handler, such as a crash reporter, had its fault before that."""
    stack = list(frames())
    interrupted = [int(frame.pc()) for newer, frame in zip(stack, stack[1:])
                   if newer.type() == gdb.SIGTRAMP_FRAME]
    hop = go_to_hop(Question.FAULT, tid, NOWHERE)
    if hop.kind == Kind.NONE and interrupted:
        hop = go_to_hop(Question.CAUGHT_FAULT, tid, NOWHERE._replace(begin=interrupted[-1]))
    if hop.kind == Kind.NONE:
        raise gdb.GdbError("This thread does not stand at a bad pointer, jump or division. "
                           "Name a value: trstub origin EXPR")
    return hop


def follow(question: Question, tid: int, sought: Storage) -> None:
    trail = Trail()
    loads: "Counter[Tuple[int, Storage]]" = Counter()
    while trail.count < MOST_HOPS:
        hop = go_to_fault(tid) if question == Question.FAULT else go_to_hop(question, tid, sought)
        if hop.kind == Kind.NONE:
            raise KeyboardInterrupt
        trail.show(hop, sought)
        if not hop.source.home:
            return
        question, tid, sought = Question.VALUE, hop.tid, hop.source
        load = int(gdb.newest_frame().pc()), sought
        loads[load] += sought.home == Home.MEMORY
        if loads[load] >= REPEATS_BEFORE_SKIPPING:
            gdb.write("    ...a loop passes it round; skipping to its first rounds\n")
            question = Question.CHANGE
            loads.clear()
    gdb.write(f"Stopped after {MOST_HOPS} hops. `trstub origin -go` stays at the last one, and you "
              "can go on from there.\n")


class Origin(gdb.Command):
    """Follow a value back to the instruction that computed it, or the system call that read it.
Usage: trstub origin [-go] [EXPR]
Each copy on the way is shown with its thread and source line. With no EXPR, the value is the
bad pointer, jump target or divisor of the instruction that has faulted.
With -go, stay just before the origin; otherwise come back to this moment.
This needs values in the past, which `trstub gdb` records unless it is given --no-values."""

    def __init__(self) -> None:
        super().__init__("trstub origin", gdb.COMMAND_RUNNING, gdb.COMPLETE_EXPRESSION)

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.dont_repeat()
        if not has_values():
            raise gdb.GdbError("This process has no values in its past; record it with --values, "
                               "and open a saved file with `trstub gdb --core`.")
        first, _, rest = argument.strip().partition(" ")
        stays = first == "-go"
        try:
            self.run((rest if stays else argument).strip(), stays)
        except gdb.error as error:
            raise gdb.GdbError(str(error)) from None

    @staticmethod
    def run(expression: str, stays: bool) -> None:
        sought = storage_of(expression) if expression else NOWHERE
        tid, level = thread_id(gdb.selected_thread()), gdb.selected_frame().level()
        moment = ask("qtrstub-moment").decode()
        arrived = False
        try:
            follow(Question.VALUE if expression else Question.FAULT, tid, sought)
            arrived = stays
        finally:
            if not arrived:
                ask(f"Qtrstub-aim:{moment}")
                move()
                select_thread(tid)
                gdb.execute(f"select-frame {level}")
        if stays:
            gdb.execute("frame")
