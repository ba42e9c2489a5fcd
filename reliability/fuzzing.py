"""Runs the suite's fuzz tests on many more inputs, with a cap on memory and on the time for each input."""

import os
import re
import resource
import subprocess
import sys

from testkit.docs import ROOT
from testkit.figures import Measured, Skipped, WrongAnswer

from .context import Context, measured

_INPUTS = 300  # for each test
_MOST_BYTES = 4 * 2**30


def fuzzing(context: Context) -> Measured:
    if context.kind != "sqlite":
        raise Skipped("the parsers are the same on every database")
    variables = {
        "RUNGLASS_TEST_BACKENDS": context.kind,
        "RUNGLASS_TEST_EXAMPLES": str(context.scaled(_INPUTS)),
        "RUNGLASS_TEST_REQUIRE_TOOLS": "1",
    }
    options = ["-q", "-m", "slow or not slow", "-k", "not sharded", "--hypothesis-show-statistics"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *sorted(ROOT.glob("tests/**/test_fuzz*.py"))],
        cwd=ROOT,
        env=os.environ | variables,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES)),
        capture_output=True,
        text=True,
        check=False,
    )
    if run.returncode:
        # The statistics come after the failures, and are far longer.
        raise WrongAnswer(run.stdout.partition("Hypothesis Statistics")[0] + run.stderr)
    inputs = [int(count) for count in re.findall(r"(\d+) passing", run.stdout)]
    return measured({"Fuzz tests": len(inputs), "Inputs": sum(inputs)}, {})
