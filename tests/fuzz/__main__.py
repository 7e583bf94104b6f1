"""Feeds damaged input to each parser, in process. Anything raised but the product's own error is a finding.

A case depends only on its target, its number and the samples, so `--first N --cases 1` repeats it.
"""

import argparse
import itertools
import time
import traceback
from pathlib import Path

from tests.fuzz.samples import Samples
from tests.fuzz.targets import TARGETS, run_case


def main():
    parser = argparse.ArgumentParser("make fuzz ARGS=", description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=f"any of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=120, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the first case's number")
    parser.add_argument("--cases", type=int, help="stop after this many")
    parser.add_argument("--samples", type=Path, help="more traffic, as WIRE/NAME/{request.json,response.{json,sse}}")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    samples = Samples(options.samples)
    raise SystemExit(any([fuzz(target, samples, options) for target in options.targets]))  # noqa: C419 (all must run)


def fuzz(target, samples, options):
    places, accepted, cases = set(), 0, 0
    deadline = time.monotonic() + options.seconds
    for number in itertools.islice(itertools.count(options.first), options.cases):
        if time.monotonic() > deadline:
            break
        cases += 1
        try:
            accepted += run_case(target, number, samples)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), frame.filename, frame.lineno)) not in places:
                places.add(place)
                print(
                    f"{target}, case {number}:", *(part[:600] for part in traceback.format_exception(error, limit=-4))
                )
    print(f"{target}: {cases} cases, {accepted} accepted, {len(places)} findings", flush=True)
    return places


main()
