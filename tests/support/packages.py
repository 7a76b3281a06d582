"""Installs a plugin package for one test, without touching the environment."""

import os
import shutil
import subprocess
import sys


def install(project, folder):
    """Returns the environment variables of a process that has the package."""
    copy, target = folder / "build", folder / "site"
    shutil.copytree(project, copy)
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    command = [sys.executable, "-m", "pip", "install", *offline, "--target", target, copy]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return os.environ | {"PYTHONPATH": str(target)}
