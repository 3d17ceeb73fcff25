"""usage: python3 -m fuzz.campaign SECONDS TARGET...

Fuzzes each target until it has used so much CPU time, which a busy machine does not shorten. The
inputs that it has found stay in sanitized/work/ of the build, for the next time.
"""

import os
import resource
import subprocess
import sys
from pathlib import Path

from harness import BUILD

from .seeds import HERE, make_seeds

MAX_BYTES = {"agent": 512, "text": 512, "packets": 2048, "perf": 4096, "trace": 20000,
             "core": 32768}


def command(target, *options):
    return [BUILD / "sanitized" / f"fuzz-{target}", f"-max_len={MAX_BYTES[target]}",
            "-rss_limit_mb=2048", "-close_fd_mask=3", f"-artifact_prefix={target}-", *options]


def given_inputs(target):
    """The folders of the seeds, and of the inputs that once found a fault."""
    return [path for path in (Path("seeds", target), HERE / "corpus" / target) if path.exists()]


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def fuzz(target, seconds):
    found, log = Path("found", target), Path(f"{target}.log").resolve()
    found.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    start = children_cpu()
    while (left := seconds - (children_cpu() - start)) > 0:
        options = [f"-max_total_time={int(left) + 10}", "-timeout=10", "-print_final_stats=1"]
        with open(log, "a") as output:
            if subprocess.call(command(target, *options, found, *given_inputs(target)),
                               stderr=output):
                print(f"{target}: FAILED; see {log}", flush=True)
                return False
    runs = sum(int(line.split()[1]) for line in log.read_text(errors="replace").splitlines()
               if line.startswith("stat::number_of_executed_units"))
    print(f"{target}: ok, {runs} inputs in {children_cpu() - start:.0f} s of CPU", flush=True)
    return True


def main(seconds, *targets):
    os.environ["PATH"] = f"{BUILD}:{os.environ['PATH']}"
    (BUILD / "sanitized" / "work").mkdir(exist_ok=True)
    os.chdir(BUILD / "sanitized" / "work")
    if not Path("seeds").exists():
        make_seeds()
    return not all([fuzz(target, int(seconds)) for target in targets])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
