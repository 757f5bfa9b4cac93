"""Steps go on after a failure, so that one run shows every cause. `ok` is printed only if none failed."""

import os
import sys
import time
import traceback

uri = sys.argv[1]
failed = 0


def step(fn):
    global failed
    t = time.time()
    try:
        fn()
        print(f"pass {fn.__name__} ({(time.time() - t) * 1000:.0f} ms)", flush=True)
    except Exception as e:
        failed += 1
        print(
            f"FAIL {fn.__name__} ({(time.time() - t) * 1000:.0f} ms): {type(e).__name__}: {' '.join(str(e).split())[:400]}",
            flush=True,
        )
        if os.environ.get("TRACE"):
            traceback.print_exc()


def eq(a, b):
    assert a == b, f"{a!r} != {b!r}"


def done():
    print(f"{failed} failed" if failed else "ok", flush=True)
    sys.exit(1 if failed else 0)
