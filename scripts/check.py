"""Set up a fresh machine, then run lint, types and tests through tox: `python scripts/check.py [TOX OPTIONS]`."""

import os
import shutil
import subprocess
import sys

from toolchain import PYTHON, uv

# What a napari window needs on a Linux machine without a desktop, under Debian's and Ubuntu's names.
SCREEN_PACKAGES = """xvfb xauth libgl1 libgl1-mesa-dri libglx-mesa0 libegl1 libdbus-1-3 libfontconfig1 fonts-dejavu-core
libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxcb-xinerama0 libxcb-image0
libxcb-render-util0"""


def succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def provide_screen():
    packages = SCREEN_PACKAGES.split()
    if succeeds("dpkg", "-s", *packages) or (not shutil.which("apt-get") and shutil.which("Xvfb")):
        return
    as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if not succeeds(*as_root, "apt-get", "update"):
        sys.exit(f"The widget tests need a screen. Install these, or their equivalents: {' '.join(packages)}")
    install = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--no-install-recommends"]
    subprocess.run([*as_root, *install, *packages, "libglib2.0-0"], check=True, stdout=subprocess.DEVNULL)


def main():
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        provide_screen()
    tox = "tool", "run", "--python", PYTHON, "--with", "tox-uv>=1.40", "--from", "tox>=4.71", "tox"
    uv(*tox, "run-parallel", "--parallel", "all", "--parallel-no-spinner", *sys.argv[1:])


if __name__ == "__main__":
    main()
