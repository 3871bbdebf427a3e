"""The service, driven by the unmodified E2B SDKs."""
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandbox import ROOT
from service.node import SDKS, node_with_sdks
from service.server import serving

HERE = Path(__file__).parent


def test_the_acceptance_checks_pass(one_box):
    node_with_sdks()
    groups = [["sandbox:", "pty:", "files:"], ["commands:", "runCode:"]]
    with serving(one_box) as service, ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda group: service.node(HERE / "client-check.mjs", *group), groups))
    output = "".join(result.stdout + result.stderr for result in results)
    assert [result.returncode for result in results] == [0, 0], output
    assert sum(line.startswith("ok ") for line in output.splitlines()) == 27


def test_other_calls_work(one_box):
    with serving(one_box) as service:
        result = service.node(HERE / "other-calls.mjs")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_example_analyses_a_table_and_cannot_harm_the_host(one_box):
    node_with_sdks()
    script = shutil.copy(ROOT / "examples/agent.mjs", SDKS)  # where its import finds the SDK
    canary = one_box.write("canary", "untouched\n", 0o666)
    chart = one_box.folder / "chart.png"
    with serving(one_box) as service:
        result = service.node(script, chart, canary)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Best region: north (310)\n" in result.stdout
    assert "read: FileNotFoundError\n" in result.stdout
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert canary.read_text() == "untouched\n"
