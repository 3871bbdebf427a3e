"""The code interpreter's routes, driven by its SDK."""
from pathlib import Path

from sandbox import output
from service.server import serving


def test_contexts_callbacks_and_timeouts(one_box):
    with serving(one_box) as service:
        printed = output(service.node(Path(__file__).with_name("interpreter-check.mjs")))
    assert printed.endswith("ok the sandbox ends under a cell\n")
