"""The time and the peak memory of `throw solve`, up to its first token: once afresh, and once more.

python -m tests.benchmarks.starting [FLAGS OF throw solve]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def main():
    throw = Path(sys.executable).with_name("throw")
    command = [throw, "solve", "How many?", "--max-tokens", "1", "--json", *sys.argv[1:]]
    with TemporaryDirectory() as cache:
        for label in ("With no stored weights", "With them"):
            started = time.perf_counter()
            child = subprocess.Popen(
                command, env=os.environ | {"THROW_CACHE_DIR": cache}, stdout=subprocess.PIPE
            )
            result, seconds = child.stdout.readline(), time.perf_counter() - started
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit("throw solve failed")
            print(
                f"{label}: {seconds:.1f} s, of which {json.loads(result)['seconds']:.1f} s read "
                f"the prompt; peak {usage.ru_maxrss * 1024 / 1e9:.1f} GB"
            )
        stored = sum(path.stat().st_size for path in Path(cache).rglob("*"))
        print(f"Stored: {stored / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
