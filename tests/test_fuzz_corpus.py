"""Replays each fuzzer's saved inputs, and a few random ones, under gcc's sanitizers."""
import subprocess

import pytest

from sandbox import BUILD, ROOT

FUZZERS = sorted(source.name.removesuffix("_fuzz.c") for source in ROOT.glob("tests/fuzz/*_fuzz.c"))
CORPORA = ROOT / "tests/fuzz/corpus"


def replay(name, *inputs):
    result = subprocess.run([BUILD / "tests/replay" / name, *inputs], capture_output=True, text=True,
                            errors="replace", timeout=300)
    assert result.returncode == 0, result.stderr[-8000:]
    return result.stdout


@pytest.mark.parametrize("name", FUZZERS)
def test_random_inputs(name):
    assert replay(name).endswith("replayed 64 inputs\n")


@pytest.mark.parametrize("name", sorted(folder.name for folder in CORPORA.glob("*")))
def test_saved_inputs(name):
    inputs = sorted((CORPORA / name).iterdir())
    assert replay(name, *inputs).endswith(f"replayed {len(inputs)} inputs\n")
