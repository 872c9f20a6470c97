"""Runs Python with this checkout's gradwire, without installing it and without a network.

python scripts/from_checkout.py [--device cuda] [--wheels FOLDER] [--needs NAME,...] -- PYTHON_ARGUMENTS
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]

# Importing the server also finds packages that are there but do not fit each other.
CHECK_DEVICE = """
import sys
import gradwire_server.serving.server
from gradwire_server import config, devices
try:
    device = devices.open_device(config.read_config(["--device", sys.argv[1]]).device)
except config.ConfigError as error:
    sys.exit(f"Cannot run on this machine: {error}")
print(f"Python {sys.version.split()[0]}, torch {devices.torch.__version__}, {device} ({devices.describe(device)})")
for name, state in devices.kernels_in_use().items():
    print(f"  {name}: {state}")
"""


def write_metadata(site: Path) -> None:
    """The server reads its version from the metadata that an install would leave."""
    folder = site / f"gradwire-{PROJECT['version']}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: gradwire\nVersion: {PROJECT['version']}\n")


def install_wheels(folder: Path, site: Path) -> None:
    wheels = sorted(folder.glob("*.whl"))
    if not wheels:
        sys.exit(f"There is no wheel in {folder}.")
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir", f"--target={site}"]
    if subprocess.call([sys.executable, "-m", "pip", "install", *options, *wheels]):
        sys.exit(f"The wheels in {folder} do not install on {sys.executable}.")


def require(extra: list[str], site: Path) -> None:
    requirements = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["server"], *extra]
    names = [re.split(r"[^\w.-]", requirement)[0] for requirement in requirements]
    missing = [name for name in names if not list(metadata.distributions(name=name, path=[str(site), *sys.path]))]
    if missing:
        sys.exit(
            f"{sys.executable} lacks: {' '.join(missing)}\n"
            "Install them, or put their wheels in a folder and pass WHEELS=FOLDER to make (--wheels to this script)."
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto", help="fail unless the server can use this device")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels to add for this run")
    parser.add_argument("--needs", default="", help="packages that the command needs, beyond the server's")
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gradwire-site-") as folder:
        site = Path(folder)
        if options.wheels:
            install_wheels(options.wheels, site)
        write_metadata(site)
        require([name for name in options.needs.split(",") if name], site)
        sources = [str(ROOT / name) for name in PYPROJECT["tool"]["setuptools"]["packages"]["find"]["where"]]
        # A variable, and not sys.path, because servers are child processes.
        paths = filter(None, [*sources, folder, os.environ.get("PYTHONPATH")])
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
        for arguments in (["-c", CHECK_DEVICE, options.device], options.arguments):
            if status := subprocess.call([sys.executable, *arguments], env=environment):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
