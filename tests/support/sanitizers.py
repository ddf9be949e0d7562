"""Run Python with code that was compiled for AddressSanitizer."""

import os
import subprocess
import sys


def under_address_sanitizer(*arguments):
    """Its library must be loaded before any other, and C++'s with it, so that it can follow exceptions."""
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
