"""The helper process: reads pairs of answers as JSON lines, and writes a verdict for each."""

import faulthandler
import json
import sys

TIME_LIMIT_SECONDS = 4
_MEMORY_LIMIT_BYTES = 2**30


def serve() -> None:
    from langchain_throw.answers.symbolic import same_expression

    if sys.platform == "linux":
        import resource

        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if not 0 <= ceiling <= _MEMORY_LIMIT_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT_BYTES, _MEMORY_LIMIT_BYTES))
    same_expression("x + x", "2x")  # The first parse is slow, and must not count against a pair.
    print("ready", flush=True)
    for line in sys.stdin:
        # This watchdog needs no GIL, so it ends the process even inside a long C call.
        faulthandler.dump_traceback_later(TIME_LIMIT_SECONDS, exit=True)
        try:
            verdict = same_expression(*json.loads(line))
        except Exception:  # sympy raises all kinds of error on what it cannot compare
            verdict = False
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(verdict), flush=True)
