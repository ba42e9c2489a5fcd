"""Lets a test call the functions of a script that runs in an engine's environment."""

import json
import os
import sys
import traceback

PLANTED = os.environ["PLANTED"]

# The engines print too, so the answers get the real standard output to themselves.
_answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def serve(functions):
    try:
        for line in sys.stdin:
            name, arguments = json.loads(line)
            print(json.dumps(functions[name](*arguments)), file=_answers, flush=True)
    except BaseException:
        traceback.print_exc()
    os._exit(0)  # threads that are still running a workflow would keep the process alive
