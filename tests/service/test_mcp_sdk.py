"""`glovebox mcp` as the official SDK sees it."""
import subprocess
from pathlib import Path

from sandbox import BUILD, output
from service.node import SDKS, node_with_sdks


def test_the_official_sdk():
    command = [node_with_sdks(), Path(__file__).with_name("mcp-check.mjs"), BUILD.resolve() / "bin/glovebox"]
    assert output(subprocess.run(command, cwd=SDKS, capture_output=True, text=True, timeout=120)) == "passed\n"
