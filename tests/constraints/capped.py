"""Runs pieces of code, each in a process of its own, with caps on its processor time and its memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nobody_sampler


def run_capped(programs, seconds):
    """What came of each program: "ok", the name of what it raised, or how its process died."""
    done = subprocess.run(
        [sys.executable, "-m", __name__, str(seconds)],
        input=json.dumps(programs),
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread would reserve address space
        check=True,
    )
    return dict(zip(programs, done.stdout.splitlines(), strict=True))


def write(constraint, text, size):
    """Take the text through the masks, in tokens of `size` bytes."""
    data = text.encode()
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    ids = {piece: i for i, piece in enumerate(dict.fromkeys([*(bytes([b]) for b in range(256)), *pieces]))}
    matcher = constraint.compile(nobody_sampler.Vocabulary([*ids, b"<end>"], [len(ids)])).matcher()
    for piece in pieces:
        assert ids[piece] in matcher.mask()
        matcher.accept(ids[piece])
    assert matcher.can_end
    return matcher


def _outcome(program, seconds):
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    try:
        exec("from nobody_sampler import *\n" + program, {"json": json, "write": write})
    except nobody_sampler.SamplerError as error:
        return type(error).__name__ if error.remedy and len(str(error)) < 2000 else "an unclear error"
    except Exception as error:
        return repr(error)[:200]
    return "ok"


if __name__ == "__main__":
    for program in json.load(sys.stdin).values():
        if (child := os.fork()) == 0:
            print(_outcome(program, int(sys.argv[1])), flush=True)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            print(f"died with status {status}", flush=True)
