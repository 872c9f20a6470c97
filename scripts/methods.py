"""Writes the public method of each op whose record has a `doc`, and then the manual's lists of what is supported.

With --check, it fails if either is stale.
"""

import subprocess
import sys
from pathlib import Path

from gradwire_protos.ir.attributes import REQUIRED, Attribute
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops import OPS, Op

ROOT = Path(__file__).parents[1]
TARGET = ROOT / "client/gradwire/api/ops/generated.py"
HEAD = '''"""The methods that are one op and nothing more. `make generate` writes this file from the ops' records."""

from typing import Literal

from gradwire.api.ops.base import Dims, OpGroup, T, reduced
from gradwire_protos.ir.dtypes import Number


class GeneratedOps(OpGroup):
'''


def parameter(attribute: Attribute) -> str:
    if attribute.type == Shape:
        return f"{attribute.name}: Dims | None = None" if attribute.name == "dim" else f"{attribute.name}: Dims"
    kind = "Number" if attribute.type == Number else attribute.type.__name__
    kind = f"Literal{list(attribute.choices)}" if attribute.choices else kind
    kind += " | None" * (attribute.default is None)
    return f"{attribute.name}: {kind}" + ("" if attribute.default is REQUIRED else f" = {attribute.default!r}")


def method(op: Op) -> str:
    parameters = [f"{name}: T | Number" if op.numbers else f"{name}: T" for name in op.operands]
    parameters += map(parameter, op.attributes.values())
    arguments = {name: f"{name}={name}" for name in op.attributes}
    if "keepdim" in arguments:
        parameters += ["*", "axis: Dims | None = None", "keepdims: bool = False"]
        del arguments["keepdim"]
        arguments["dim"] = f"**reduced({op.name!r}, {op.operands[0]}, dim, keepdim, axis, keepdims)"
    return (
        f"    def {op.name}(self, {', '.join(parameters)}) -> T:\n"
        f'        """{op.doc}"""\n'
        f"        return self._apply({', '.join([repr(op.name), *op.operands, *arguments.values()])})\n"
    )


def source() -> str:
    text = HEAD + "\n".join(method(op) for _, op in sorted(OPS.items()) if op.doc)
    for step in (["check", "--quiet", "--fix", "--select=F401"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, f"--stdin-filename={TARGET}"]
        text = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return text


def main() -> None:
    # The lists draw on the tests' tables, and the tests are not installed.
    sys.path.insert(0, str(ROOT))
    # The lists name the methods, so those must be written before the client is imported.
    update(TARGET, source())
    from scripts import supported

    update(ROOT / "docs/supported.md", supported.page())


def update(file: Path, text: str) -> None:
    if "--check" not in sys.argv:
        file.write_text(text)
    elif file.read_text() != text:
        sys.exit(f"{file} is stale; run `make generate`")


if __name__ == "__main__":
    main()
