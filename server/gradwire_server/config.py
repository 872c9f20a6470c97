"""The server's flags, each of which also has a GRADWIRE_SERVER_* variable."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from gradwire_protos.sizes import parse_size
from gradwire_protos.wire import command_line
from gradwire_protos.wire.addresses import MAX_SOCKET_PATH, has_unix_sockets, is_local, split_host_port
from gradwire_protos.wire.private_folder import HOST


class ConfigError(Exception):
    """Stops the server at its start, with one line."""


@dataclass(frozen=True)
class Config:
    listen: str
    device: str
    token_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    allow_anonymous: bool
    memory_limit: int | None
    host_memory_limit: int | None
    cache_limit: int | None
    cache_idle: float
    queue_limit: int
    workers: int
    stall_timeout: float
    drain_timeout: float
    health_listen: str | None
    metrics_listen: str | None
    parent: int | None
    private_folder: Path | None

    @property
    def exposes_tokens(self) -> bool:
        return bool(self.token_file) and not self.tls_cert and not is_local(self.listen)


def _host_port(text: str) -> str:
    split_host_port(text)
    return text


def _listen_address(text: str) -> str:
    if not text.startswith("unix:"):
        return _host_port(text)
    if not has_unix_sockets():
        raise ValueError("this system has no Unix sockets; expected HOST:PORT")
    if not 0 < len(os.fsencode(text.removeprefix("unix:"))) <= MAX_SOCKET_PATH:
        raise ValueError(f"a socket's path must have 1 to {MAX_SOCKET_PATH} bytes")
    return text


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", text):
        raise ValueError(f"{text!r} is not auto, cpu or cuda:N")
    return text


def _positive(parse: Callable[[str], Any], expected: str) -> Callable[[str], Any]:
    def parse_positive(text: str) -> Any:
        try:
            number = parse(text)
        except ValueError:
            raise ValueError(f"{text!r} is not {expected}") from None
        if not 0 < number < math.inf:
            raise ValueError(f"{text!r} is not above 0")
        return number

    return parse_positive


_size = _positive(parse_size, "a size such as 512MiB or 2GB")
_seconds = _positive(float, "a number of seconds")
_count = _positive(int, "a whole number")


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "0", "false", "no"):
        raise ValueError(f"{text!r} is not true or false")
    return text.lower() in ("1", "true", "yes")


# Name, parser, placeholder, default, help.
_FLAGS: tuple[tuple[str, Callable[[str], Any], str, str | None, str], ...] = (
    (
        "listen",
        _listen_address,
        "HOST:PORT",
        "127.0.0.1:50051",
        "where to serve; port 0 picks one; or unix:PATH",
    ),
    ("device", _device, "DEVICE", "auto", "auto, cpu or cuda:N"),
    ("token-file", Path, "FILE", None, "accepted bearer tokens, one on each line"),
    ("tls-cert", Path, "FILE", None, "the server's PEM certificate chain"),
    ("tls-key", Path, "FILE", None, "its PEM key"),
    ("tls-client-ca", Path, "FILE", None, "require client certificates signed by this CA"),
    ("allow-anonymous", _switch, "", "false", "serve beyond loopback without tokens or client certificates"),
    (
        "memory-limit",
        _size,
        "SIZE",
        None,
        "for calls and stored values (default: 92%% of a GPU's free memory, 60%% of RAM)",
    ),
    ("host-memory-limit", _size, "SIZE", None, "beside a GPU, for cold values and transfers (default: 60%% of RAM)"),
    ("cache-limit", parse_size, "SIZE", None, "for stored values and pins (default: all that calls leave free)"),
    ("cache-idle", _seconds, "SECONDS", "900", "after this long unused, a pin is dropped and a value gives way"),
    ("queue-limit", _count, "CALLS", "128", "how many calls may wait for memory"),
    ("workers", _count, "THREADS", "4", "how many long calls may compute at once"),
    ("stall-timeout", _seconds, "SECONDS", "30", "drop a client that moves no data for this long"),
    ("drain-timeout", _seconds, "SECONDS", "600", "how long clients get to leave after SIGTERM"),
    ("health-listen", _host_port, "HOST:PORT", None, "also serve gRPC health here, in plaintext"),
    ("metrics-listen", _host_port, "HOST:PORT", None, "serve Prometheus metrics here"),
    ("parent", _count, "PID", None, "exit once this process is no longer the parent"),
    ("private-folder", Path, "FOLDER", None, "keep a throw-away TLS key and the port here, and admit only that key"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(message)


def read_config(arguments: Sequence[str] | None = None) -> Config:
    parser = _Parser(
        prog="gradwire-server",
        description="Serves sparse, FFT, median and general tensor ops, and their gradients, over gRPC.",
        epilog="Each flag has a variable, such as GRADWIRE_SERVER_MEMORY_LIMIT. The flag wins.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=version("gradwire"))
    for name, parse, placeholder, default, meaning in _FLAGS:
        if parse is _switch:
            parser.add_argument(f"--{name}", action="store_const", const="true", help=meaning)
        else:
            parser.add_argument(
                f"--{name}", metavar=placeholder, help=meaning + f" (default: {default})" * bool(default)
            )
    given = vars(command_line.parse(parser, arguments))
    values: dict[str, Any] = {}
    for name, parse, _, default, _ in _FLAGS:
        field = name.replace("-", "_")
        source, text = f"--{name}", given[field]
        if text is None:
            source = f"GRADWIRE_SERVER_{field.upper()}"
            text = os.environ.get(source) or default
        try:
            values[field] = None if text is None else parse(text)
        except ValueError as error:
            raise ConfigError(f"{source}: {error}") from None
    return _checked(Config(**values))


def _checked(config: Config) -> Config:
    if bool(config.tls_cert) != bool(config.tls_key):
        raise ConfigError("--tls-cert and --tls-key go together")
    if config.private_folder and (config.tls_cert or not config.listen.startswith(f"{HOST}:")):
        raise ConfigError(f"--private-folder makes its own certificate, and needs --listen {HOST}:PORT")
    if config.tls_client_ca and not config.tls_cert:
        raise ConfigError("--tls-client-ca needs --tls-cert and --tls-key")
    if not (is_local(config.listen) or config.token_file or config.tls_client_ca or config.allow_anonymous):
        raise ConfigError(
            f"--listen {config.listen!r} is open to other machines, "
            "so it needs --token-file, --tls-client-ca or --allow-anonymous"
        )
    return config
