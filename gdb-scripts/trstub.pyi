"""Reads the cores and traces that trstub saves."""

from os import PathLike
from typing import Iterable, Iterator, List, NamedTuple, Optional, Tuple, Union

__version__: str

_Path = Union[str, PathLike[str]]
_Patterns = Union[str, Iterable[str]]


class Error(Exception):
    """A file that cannot be read, or a thread or a pattern that is wrong."""


class Thread(NamedTuple):
    tid: int
    pid: int
    name: str
    signal: int  # that it took, or 0
    ended: bool


class Call(NamedTuple):
    name: str
    module: str
    tid: int
    depth: int
    start_ns: Optional[int]  # from the start of the trace; the times are None unless it is timed
    total_ns: Optional[int]
    self_ns: Optional[int]
    instructions: int
    self_instructions: int
    finished: bool  # False if it was still open at the end


class Trace:
    """A core or a trace file, by its path or as its bytes.

    `packed` names another file, whose packed programs and libraries are used.
    In the methods that return text, a `tid` of None is the thread that crashed, or else the first.
    """

    def __init__(self, source: Union[_Path, bytes], sysroot: Optional[_Path] = None,
                 packed: Optional[_Path] = None) -> None:
        ...

    @property
    def threads(self) -> List[Thread]:
        """In the order in which they started."""

    @property
    def timed(self) -> bool:
        """Whether calls have times."""

    @property
    def complete(self) -> bool:
        """False if the file was cut short."""

    def calls(self, tid: Optional[int] = None, *, only: _Patterns = (), never: _Patterns = (),
              hide: _Patterns = (), depth: int = 0, nest_libcall: bool = False,
              inlines: bool = False) -> Iterator[Call]:
        """The calls of one thread, or of each in turn. A call comes when it ends, and so after
        those that it made. The filters are trview's -F, -N, -H and -D.

        A call that was suspended comes once, with the costs of its parts summed. A forked child
        does not repeat the calls that it inherits."""

    def history(self, tid: Optional[int] = None, lines: int = 30,
                nest_libcall: bool = False) -> str:
        """The last calls, as `trview history` shows them."""

    def backtrace(self, tid: Optional[int] = None, limit: int = 0,
                  callers: Iterable[Tuple[int, bool]] = ()) -> str:
        """The stack, rebuilt from the history. `limit` bounds the number of frames.

        Frames older than the history come from a core's stack, or else from `callers`: the pc of
        each caller on the real stack, innermost first, and whether a signal interrupted it."""

    def whereabouts(self, tid: Optional[int] = None) -> str:
        """One line: where in the program the thread is, and what it waits in."""
