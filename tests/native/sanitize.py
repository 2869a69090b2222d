"""Builds runtime_test.cc with each set of sanitizers, and runs it on the stand-in driver."""

import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from standin.build import LIBRARY, ROOT, build_library, compile_and_link

SANITIZERS = ["address,undefined", "thread"]


def build(folder, sanitizers):
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g1"]
    runtime = [*ROOT.glob("csrc/driver/*.cc"), *ROOT.glob("csrc/runtime/*.cc")]
    build_library(folder / LIBRARY, flags)
    sources = [Path(__file__).with_name("runtime_test.cc"), *runtime]
    # Unlike a RUNPATH, an RPATH wins over a real driver on LD_LIBRARY_PATH.
    link_flags = [folder / LIBRARY, "-ldl", f"-Wl,--disable-new-dtags,-rpath,{folder}"]
    compile_and_link(sources, folder / "runtime_test", flags, link_flags)
    return folder / "runtime_test"


def without_address_randomisation():
    """Older sanitizers crash on kernels that randomise many bits. Containers may forbid this."""
    prefix = ["setarch", platform.machine(), "-R"]
    if not shutil.which("setarch"):
        return []
    trial = subprocess.run([*prefix, "true"], capture_output=True, check=False)
    return prefix if trial.returncode == 0 else []


def main():
    for sanitizers in sys.argv[1:] or SANITIZERS:
        print(f"-fsanitize={sanitizers}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            command = [*without_address_randomisation(), build(Path(folder), sanitizers)]
            if subprocess.run(command, timeout=600, check=False).returncode != 0:
                sys.exit(f"The native tests failed under -fsanitize={sanitizers}.")


if __name__ == "__main__":
    main()
