"""Machines with Intel PT and BTS, made by tests/simulator."""

import os
import re
from pathlib import Path

from .paths import SOURCE
from .processes import run

DEVICES = "sys/bus/event_source/devices"
PMU = f"{DEVICES}/intel_pt"
FORMATS = {"pt": "0", "cyc": "1", "mtc": "9", "tsc": "10", "noretcomp": "11", "branch": "13",
           "mtc_period": "14-17", "cyc_thresh": "19-22", "psb_period": "24-27"}
SKYLAKE = {"psb_cyc": "1", "psb_periods": "3f", "mtc": "1", "mtc_periods": "249"}
BROADWELL = dict.fromkeys(SKYLAKE, "0")


def bare():
    """Empties the environment, on which glibc's start-up spends tens of thousands of steps."""
    return ["env", "-i", f"PATH={os.environ['PATH']}"]


class Machine:
    """A Skylake, unless told otherwise. caps=None: it has no PT. simulator.h lists the knobs."""

    def __init__(self, build, *, vendor="GenuineIntel", model=0x5e, flags="bts intel_pt",
                 caps=SKYLAKE, paranoid=2, **knobs):
        sources = sorted((SOURCE / "tests" / "simulator").glob("*.c"))
        library = build(*sources, "-O2", "-shared", "-fPIC", "-Wall", "-Wl,-z,now", "-lZydis",
                        "-U_FORTIFY_SOURCE", output="simulator.so")
        self.folder = Path.cwd() / f"machine{len(list(Path.cwd().glob('machine*')))}"
        files = {
            "proc/cpuinfo": f"processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: 6\n"
                            f"model\t\t: {model}\nmodel name\t: 99\nstepping\t: 3\n"
                            f"flags\t\t: fpu {flags} lm\n",
            "proc/sys/kernel/perf_event_paranoid": paranoid,
            **{f"knobs/{name}": int(value) for name, value in knobs.items()},
        }
        if caps:
            files |= {f"{PMU}/type": 11, f"{PMU}/tsc_art_ratio": "200:2"}
            files |= {f"{PMU}/format/{name}": f"config:{bits}" for name, bits in FORMATS.items()}
            files |= {f"{PMU}/caps/{name}": value for name, value in caps.items()}
        if knobs.get("migrate_every"):
            files |= {f"{DEVICES}/cpu_core/type": 4, f"{DEVICES}/cpu_atom/type": 10}
        for name, contents in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(f"{contents}\n")
        # What to run in place of `trstub`.
        self.trstub = [*bare(), f"LD_PRELOAD={library}", f"SIMULATED_MACHINE={self.folder}",
                       "trstub"]

    def log(self, name):
        """Starts one of the simulator's logs, and returns its path."""
        (self.folder / name).touch()
        return self.folder / name


def instructions_by_thread(trace):
    listed = run(["trview", "insns", "--no-source", trace]).stdout
    return [[int(address, 16) if address else "gap"
             for address in re.findall(r"^(?: +\d+ +(0x\w+)|\[gap)", part, re.M)]
            for part in re.split(r"^thread ", listed, flags=re.M)[1:]]
