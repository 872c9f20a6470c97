"""Unpacks torch's CUDA build, and compiles a stub for each of NVIDIA's libraries that it links to.

python -m tests.standin.build
"""

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOME = HERE.parents[1] / ".tools" / "standin"
PACKAGES, LIBRARIES = HOME / "packages", HOME / "lib"
# Triton carries CUDA's headers.
_HEADERS = PACKAGES / "triton" / "backends" / "nvidia" / "include"
_RUNTIME, _DRIVER = "libcudart.so.13", "libcuda.so.1"
# Most symbols name their library as their version. Those of these libraries are known by how they start.
_PREFIXES = {
    "cuda": "cu[A-Z]",
    "cudnn": "cudnn",
    "cufile": "cuFile",
    "cupti": "cupti",
    "cusparseLt": "cusparseLt",
    "nccl": "p?nccl",
    "nvshmem_host": "(?!_ZN.c10).*nvshmem",
}
# The library calls that put work on the device. Each counts as one launch.
_WORKING = re.compile(r"gemm|gemv|dot|(Matmul|XtExec|SpMM|SpMV|SDDMM)$", re.IGNORECASE)


def _printed(*command):
    return subprocess.check_output(command, text=True)


def _imports():
    """The NVIDIA libraries that torch needs, and the version of each symbol that it or Triton may look up."""
    binaries = [*PACKAGES.glob("torch/lib/*.so"), *PACKAGES.glob("torch/_C*.so")]
    libraries = re.findall(r"NEEDED.*\[(lib(?:cu|nv|nccl).*)\]", _printed("readelf", "--dynamic", *binaries))
    listed = re.findall(r"[Uw] (\w+)@?(\S*)", _printed("nm", "--dynamic", "--undefined-only", *binaries))
    of_driver = re.findall(r"CUresult CUDAAPI (cu\w+)", (_HEADERS / "cuda.h").read_text())
    return {*libraries, _DRIVER}, {name + suffix: "" for name in of_driver for suffix in ("", "_v2")} | dict(listed)


def _compile(library, versions):
    name = library.removeprefix("lib").partition(".")[0]
    prefix = re.compile(_PREFIXES.get(name, "$"))
    own = {symbol: version for symbol, version in versions.items() if version == library or prefix.match(symbol)}
    # Weak, so that a definition in our C files takes a stub's place.
    bodies = {symbol: "standin_count(LAUNCHES);" * bool(_WORKING.search(symbol)) for symbol in own}
    stubs = [f"__attribute__((weak)) int {symbol}() {{ {body} return 0; }}" for symbol, body in bodies.items()]
    sources = [HERE / "runtime.c"] if library == _RUNTIME else [HERE / "libraries.c", LIBRARIES / _RUNTIME]
    with tempfile.TemporaryDirectory() as folder:
        source, script = Path(folder, "stubs.c"), Path(folder, "versions")
        source.write_text("\n".join(['#include "standin.h"', *stubs]))
        script.write_text(f"{max(own.values(), default='') or library} {{ global: *; }};")
        flags = ["-shared", "-fPIC", "-O1", f"-DLIBRARY_{name}", f"-I{HERE}", "-isystem", _HEADERS]
        linking = [f"-Wl,-soname,{library}", f"-Wl,--version-script,{script}", "-o", LIBRARIES / library]
        subprocess.run(["gcc", *flags, source, *sources, *linking], check=True)


def _unpack():
    options = ["--quiet", "--no-deps", "--no-compile", "--target", PACKAGES]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "-r", HERE / "requirements.txt"], check=True)


def _compile_all():
    LIBRARIES.mkdir()
    libraries, versions = _imports()
    # The others link to the runtime.
    for library in [_RUNTIME, *sorted(libraries - {_RUNTIME})]:
        _compile(library, versions)


def _stamp(folder, *sources):
    return folder / hashlib.sha256(b"".join((HERE / name).read_bytes() for name in sources)).hexdigest()


_STAGES = {
    _stamp(PACKAGES, "requirements.txt"): _unpack,
    _stamp(LIBRARIES, "requirements.txt", "build.py", "standin.h", "runtime.c", "libraries.c"): _compile_all,
}


def is_built():
    return all(stamp.exists() for stamp in _STAGES)


if __name__ == "__main__":
    for stamp, make in _STAGES.items():
        if not stamp.exists():
            shutil.rmtree(stamp.parent, ignore_errors=True)
            make()
            stamp.touch()
