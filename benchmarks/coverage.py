"""How much of JSON Schema we enforce. Lists each failing case with its reason.

    python -m benchmarks.coverage --data FOLDER

A MaskBench schema passes when it compiles, every valid text matches and no invalid one does. In the
official suite each test counts, and a refused schema is wrong unless all its tests are invalid.
"""

import argparse
from dataclasses import dataclass, field

from benchmarks.corpus import add_data_option, maskbench, official_suite
from nobody_sampler.constraints import JsonSchema
from nobody_sampler.errors import ConstraintError


@dataclass
class Score:
    right: int = 0
    total: int = 0
    invalid_accepted: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def __str__(self):
        share = f"{self.right:,} of {self.total:,} ({self.right / self.total:.1%})"
        return f"{share}, {len(self.invalid_accepted)} invalid documents accepted"


def score(cases, *, per_test, **options):
    result = Score()
    for case in cases:
        wrong, refused = _wrong_tests(case, options, result)
        result.total += len(case.tests) if per_test else 1
        result.right += len(case.tests) - wrong if per_test else not (wrong or refused)
        if refused and (wrong or not per_test):
            result.failures.append(f"{case.name}: refused at {refused.place}: {refused.cause}")
    return result


def _wrong_tests(case, options, result):
    try:
        constraint = JsonSchema(case.schema, **options)
    except ConstraintError as error:
        return len(case.tests) * any(valid for _, valid in case.tests), error
    wrong = 0
    for text, valid in case.tests:
        if constraint.matches(text) != valid:
            wrong += 1
            if valid:
                stop = constraint.mismatch(text).offset
                context = f"{text[max(0, stop - 50) : stop]} <HERE> {text[stop : stop + 25]}"
                result.failures.append(f"{case.name}: a valid text stops at {context}")
            else:
                result.invalid_accepted.append(f"{case.name}: ACCEPTS THE INVALID {text[:200]}")
    return wrong, None


RUNS = {
    "maskbench-any-order": lambda data: score(maskbench(data), per_test=False, key_order="any"),
    "maskbench-defaults": lambda data: score(maskbench(data), per_test=False),
    "suite-2020-12": lambda data: score(official_suite(data), per_test=True, key_order="any"),
    "suite-draft-4": lambda data: score(official_suite(data, "draft4"), per_test=True, key_order="any"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"any of {', '.join(RUNS)}; all by default")
    add_data_option(parser)
    arguments = parser.parse_args()
    scores = {name: RUNS[name](arguments.data) for name in arguments.runs or RUNS}
    for name, result in scores.items():
        for line in result.invalid_accepted + result.failures:
            print(f"[{name}] {line}")
    for name, result in scores.items():
        print(f"{name}: {result}")


if __name__ == "__main__":
    main()
