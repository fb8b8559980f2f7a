"""Runs a command, then kills it and all that it started once it ends or standard input closes.

The parent holds that pipe open, so this happens even when the parent is killed outright. A signal
to a process group would miss children that are in sessions of their own.
"""

import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.5


def main(command: list[str]) -> int:
    released = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: released.set())

    def wait_for_parent() -> None:
        with open(0, "rb", buffering=0) as pipe:
            pipe.read()
        released.set()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    child = psutil.Popen(command, stdin=subprocess.DEVNULL)
    family: set[psutil.Process] = {child}
    while not released.wait(_POLL_SECONDS) and child.poll() is None:
        family = _with_descendants(family)
    code = child.poll()
    # Stopped first, so that none starts another in between.
    for act in (psutil.Process.suspend, psutil.Process.kill):
        family = _with_descendants(family)
        for process in family:
            with suppress(psutil.Error):
                act(process)
    return 1 if code is None else abs(code)


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in sorted(processes, key=psutil.Process.create_time):
        if process not in found:
            with suppress(psutil.Error):
                found.update(process.children(recursive=True), [process])
    return found


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
