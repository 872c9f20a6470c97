"""The `gradwire` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from gradwire import TLS, Client, Error, connect
from gradwire.cli import bench, demo, run
from gradwire_protos.sizes import format_size
from gradwire_protos.wire import command_line


def _info(remote: Client) -> int:
    info = remote.info()
    print(f"version  {info.version}, with torch {info.torch_version}")
    print(f"device   {info.device} ({info.device_name})")
    print(f"memory   {format_size(info.memory_reserved)} reserved of {format_size(info.memory_limit)}")
    print(f"cache    {format_size(info.cache_bytes)} of {format_size(info.cache_limit)}, {info.cache_entries} entries")
    offloaded = f", and {format_size(info.offloaded_bytes)} of values are on the host" * bool(info.offloaded_bytes)
    print(f"room     {format_size(info.room)} for a new client{offloaded}{', but it is draining' * info.draining}")
    print("limits   " + ", ".join(f"{name} {limit}" for name, limit in info.limits.items()))
    if info.kernels:
        print("kernels  " + ", ".join(f"{job}: {kernel}" for job, kernel in info.kernels.items()))
    return 0


_ADDRESS = "HOST:PORT (default: GRADWIRE_ADDRESS, or a private server)"
_TOKEN = "The token is read from GRADWIRE_TOKEN."
_COMMANDS = {
    "demo": (demo.run, "train a small model through remote ops, and check its gradients"),
    "info": (_info, "show a server's version, device, limits and cache use"),
    "bench": (bench.run, "measure the link and each op family, and say what is worth offloading"),
}


def _add_tls_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--tls", action="store_true", help="use TLS with the system's roots")
    command.add_argument("--tls-ca", metavar="FILE", help="use TLS with this CA")
    command.add_argument("--tls-cert", metavar="FILE", help="the client's certificate, for mutual TLS")
    command.add_argument("--tls-key", metavar="FILE", help="its key")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gradwire", description="Talks to a gradwire server.")
    parser.add_argument("--version", action="version", version=version("gradwire"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (_, meaning) in _COMMANDS.items():
        command = commands.add_parser(name, help=meaning, epilog=_TOKEN)
        command.add_argument("address", nargs="?", help=_ADDRESS)
        _add_tls_flags(command)
    meaning = "run a script that was written for a local GPU, with the server as that GPU"
    usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    command = commands.add_parser("run", help=meaning, usage=usage, epilog=_TOKEN, allow_abbrev=False)
    command.add_argument("--address", help=_ADDRESS)
    _add_tls_flags(command)
    command.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    command.add_argument("program", nargs=argparse.PARSER, help="the script or module, and its own arguments")
    return parser


def _connect(options: argparse.Namespace) -> Client:
    files = TLS(options.tls_ca, options.tls_cert, options.tls_key)
    return connect(options.address, tls=files if options.tls or files != TLS() else None)


def main(arguments: Sequence[str] | None = None) -> int:
    options = command_line.parse(_parser(), arguments)
    try:
        if options.command == "run":
            target, *own_arguments = options.program
            run.check(target, is_module=options.is_module)
            return run.run(_connect(options), target, own_arguments, is_module=options.is_module)
        with _connect(options) as remote:
            return _COMMANDS[options.command][0](remote)
    except Error as error:
        print(f"gradwire: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
