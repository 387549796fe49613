"""Python calls C, which calls Python. Each thread's stack is printed, and the process aborts."""

import ctypes
import json
import os
import sys
import threading
import time
import traceback

bridge = ctypes.CDLL(sys.argv[1]).bridge
Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)


def stack(frame):
    return [[row.name, row.filename, row.lineno] for row in traceback.extract_stack(frame)[::-1]]


def report():
    frames = sys._current_frames()
    stacks = {t.native_id: stack(frames[t.ident]) for t in threading.enumerate()}
    print(json.dumps(stacks | {threading.get_native_id(): stack(sys._getframe(1))}), flush=True)


class Crasher:
    def __init__(self, now):
        count, ratio, text, nothing, big = -7, 2.5, "héllo", None, 1 << 70
        if now:
            os.abort() if not report() else (count, ratio, text, nothing, big)


def called_back(value):
    for turn in range(100):  # Once it is hot, a shim frame stands around the constructor.
        Crasher(turn == 99)
    return value


def numbers():
    yield bridge(Callback(called_back), 1)


def sleeper(depth):
    return sorted([depth], key=lambda n: sleeper(n - 1)) if depth else time.sleep(60)


for depth in (0, 2):
    threading.Thread(target=sleeper, args=[depth], daemon=True).start()
time.sleep(0.2)
print(list(numbers()))
