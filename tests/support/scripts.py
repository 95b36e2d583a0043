"""Runs the project's programs as a user does."""

import os
import re
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def run(*arguments, status=0, **environment):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=REPOSITORY, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == status, process.stdout + process.stderr
    return process


def printed_counts(text):
    return {label: int(count.replace(",", "")) for label, count in re.findall(r"^(.+): ([\d,]+)$", text, re.M)}
