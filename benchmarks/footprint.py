"""Import time, and memory after all of MaskBench: `python -m benchmarks.footprint --data FOLDER`.

Memory is that of this whole process, Llama 3's tiktoken tokenizer included, after every valid text of every
schema has been replayed on one vocabulary. Run it by itself: a peer would be counted too, even in a parent.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from contextlib import suppress

from benchmarks.corpus import add_data_option, maskbench
from benchmarks.engines import Ours, replay
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from nobody_sampler import ConstraintError

IMPORTS = ["import nobody_sampler", "from nobody_sampler import *", "import llguidance.numpy"]


def import_seconds(statement):
    script = f"import time; start = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    command = [
        sys.executable,
        "-E",
        "-c",
        script,
    ]  # -E, so that bytecode is cached as in an installed package
    return statistics.median(float(subprocess.check_output(command)) for _ in range(7))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_option(parser)
    data = parser.parse_args().data
    print("\n| Footprint | |\n|---|--:|")
    for statement in IMPORTS:
        print(f"| `{statement}` | {import_seconds(statement):.3f} s |")
    encoding = llama3_encoding()
    print(f"| Peak memory with the tokenizer alone | {peak_megabytes():.0f} MB |")
    ours = Ours(encoding, llama3_end_ids())
    for case in maskbench(data):
        with suppress(ConstraintError):
            calls = ours.start("json_schema", case.schema)
            for text, valid in case.tests:
                if valid:
                    replay(ours, calls, encoding.encode_ordinary(text), time.perf_counter_ns)
    print(f"| Peak memory after all the schemas | {peak_megabytes():.0f} MB |")


if __name__ == "__main__":
    main()
