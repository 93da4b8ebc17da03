"""A script that signals a writer at random moments, and prints what each trial left.

It forks for each trial, so that the libraries are imported once.
"""

import contextlib
import io
import json
import os
import signal
import sys
import time
from pathlib import Path

import matplotlib.pyplot  # noqa: F401
import numpy as np

import eofkit.cli.fit
import eofkit.model.storage
import eofkit.recipes
from _eofkit_launcher import main


def drafts():
    return [path for path in Path().glob(".eofkit-*") if path.name != ".eofkit-cache"]


def start(words):
    if pid := os.fork():
        return pid
    status = 1
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(BaseException), contextlib.redirect_stdout(io.StringIO()):
        status = modes.save(words[1]) or 0 if words[0] == "save" else main(words)
    os._exit(status)


def trial(words, number, delay):
    """With no `delay`, the signal comes as soon as there is a draft."""
    began, pid = time.monotonic(), start(words)
    ended = os.waitpid(pid, os.WNOHANG)[0]
    while not ended and (time.monotonic() - began < delay if delay else not drafts()):
        time.sleep(0.0005)
        ended = os.waitpid(pid, os.WNOHANG)[0]
    sent = time.monotonic()
    if not ended:
        os.kill(pid, number)
    while not ended and time.monotonic() - sent < 20:
        time.sleep(0.002)
        ended = os.waitpid(pid, os.WNOHANG)[0]
    if not ended:
        os.kill(pid, signal.SIGKILL)
    return time.monotonic() - sent


if __name__ == "__main__":
    output, *words = sys.argv[1:]
    modes = eofkit.open_dataset("big.nc").eof.fit(n_modes=20) if words[0] == "save" else None
    began = time.monotonic()
    assert os.waitpid(start(words), 0)[1] == 0
    length, size, rng = (
        time.monotonic() - began,
        Path(output).stat().st_size,
        np.random.default_rng(0),
    )
    for i, delay in enumerate([0, 0, *rng.uniform(0.01, length, 4)]):
        seconds = trial(words, (signal.SIGINT, signal.SIGTERM)[i % 2], delay)
        print(json.dumps([seconds, Path(output).stat().st_size == size, len(drafts())]), flush=True)
