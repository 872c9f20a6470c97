"""From the arguments of `connect` to a gRPC channel."""

import json
import os
import socket
import ssl
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import grpc

from gradwire.callers import warn_caller
from gradwire_protos.errors import InvalidArgument, Unavailable
from gradwire_protos.wire.addresses import is_local, split_host_port
from gradwire_protos.wire.secret_files import holds_certificate, is_certificate_and_key, is_path, plain_pem, read_named
from gradwire_protos.wire.tokens import check_token

FilePath = str | os.PathLike[str]

_SCHEMES = ("unix:", "unix-abstract:", "dns:", "ipv4:", "ipv6:", "xds:", "vsock:")
_POLICIES = {"sticky": {"pick_first": {"shuffleAddressList": True}}, "round_robin": {"round_robin": {}}}
_OPTIONS = (
    # After a fork, a shared pool would hand the child its parent's connection.
    ("grpc.use_local_subchannel_pool", 1),
    # gRPC's own retries stop at 256 KiB, so we retry ourselves, and it need not keep copies.
    ("grpc.enable_retries", 0),
    # A fixed window, enough for 1 Gbit/s over 130 ms when half is free, spares the pings that would size it.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 32 << 20),
    ("grpc.http2.max_frame_size", 2 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this is the time that one attempt to connect gets.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    # A server that has gone silent shows as a ping without an answer. A ping goes out only after this long with
    # nothing received, so a slow upload, behind which it would be stuck, is kept alive by the server's heartbeats.
    ("grpc.keepalive_time_ms", 12_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)


@dataclass(frozen=True)
class TLS:
    """Paths of PEM files: the CA that signed the server's certificate, and the client's own for mutual TLS."""

    ca: FilePath | None = None
    cert: FilePath | None = None
    key: FilePath | None = None

    def __post_init__(self) -> None:
        for name, path in vars(self).items():
            if path is not None and not is_path(path):
                raise InvalidArgument(f"the TLS {name} is no path; expected that of a PEM file, not its contents")


# Roots, key and certificate.
Pems = tuple[bytes | None, bytes | None, bytes | None]


class Replica(NamedTuple):
    """One of the addresses behind a target."""

    ip: str
    port: int
    # What its certificate must be valid for.
    name: str
    # Whether that name is known to need no proxy, which gRPC could not tell from the address.
    is_direct: bool = False


@dataclass(frozen=True)
class Target:
    """All that it takes to open a channel. Without `addresses`, it stands for a private server."""

    addresses: tuple[str, ...]
    balance: str
    token: str | None = field(default=None, repr=False)
    # None for plaintext.
    pems: Pems | None = field(default=None, repr=False)
    # Where the `pems` were read from.
    files: TLS | None = field(default=None, repr=False)
    # The same for a client and all its copies.
    client_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    # Whether it came from a pickle, so that its secrets have yet to be found, and whether a token is among them.
    is_copy: bool = False
    needs_token: bool = False
    # For a copy of a client with a private server: the name of that server, which may have ended since.
    borrowed: str | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a target holds secrets, so it cannot be pickled")

    def __str__(self) -> str:
        return ", ".join(self.addresses)

    @property
    def is_local(self) -> bool:
        return all(map(is_local, self.addresses))

    @property
    def authorization(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def open_channel(self, replica: Replica | None) -> grpc.Channel:
        """Without a `replica`, gRPC chooses."""
        options: list[tuple[str, int | str]] = [
            *_OPTIONS,
            ("grpc.service_config", json.dumps({"loadBalancingConfig": [_POLICIES[self.balance]]})),
        ]
        if self.is_local or (replica and replica.is_direct):
            # A lower-case http_proxy variable would capture loopback too.
            options.append(("grpc.enable_http_proxy", 0))
        name = self.addresses[0]
        if replica or len(self.addresses) > 1:
            if not (found := [replica[:2]] if replica else addresses_of(self.addresses)):
                raise Unavailable(f"cannot reach {self}: none of these names is known")
            options.append(("grpc.default_authority", replica.name if replica else name))
            name = _numeric_target(found)
        elif not name.startswith(_SCHEMES):
            name = f"dns:///{name}"
        if self.pems is None:
            return grpc.insecure_channel(name, options)
        return grpc.secure_channel(name, grpc.ssl_channel_credentials(*self.pems), options)


def addresses_of(names: Sequence[str]) -> list[tuple[str, int]]:
    """The IP addresses and ports behind each HOST:PORT."""
    found = []
    for host, port in map(split_host_port, names):
        try:
            results = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            # A replica that is down may have no name either, and the others still serve.
            continue
        found += [(str(result[4][0]), port) for result in results]
    return list(dict.fromkeys(found))


def _numeric_target(found: Sequence[tuple[str, int]]) -> str:
    """gRPC takes a list only as numeric addresses of one family."""
    if not any(":" in ip for ip, _ in found):
        return "ipv4:" + ",".join(f"{ip}:{port}" for ip, port in found)
    return "ipv6:" + ",".join(f"[{ip if ':' in ip else '::ffff:' + ip}]:{port}" for ip, port in found)


def _read_addresses(address: str | Sequence[str]) -> tuple[str, ...]:
    if isinstance(address, str):
        address = [address] if address.strip().startswith(_SCHEMES) else address.split(",")
    if not isinstance(address, Sequence) or not address or not all(isinstance(each, str) for each in address):
        raise InvalidArgument(f"address is {address!r}; expected HOST:PORT, a gRPC target or a list of HOST:PORT")
    addresses = tuple(each.strip() for each in address)
    for each in addresses:
        if each.startswith(_SCHEMES) and len(addresses) > 1:
            raise InvalidArgument(f"a list of replicas takes HOST:PORT, but holds {each!r}")
        if not each.startswith(_SCHEMES):
            if "://" in each:
                # The rest of a URL may hold a token.
                scheme = each.partition("://")[0]
                raise InvalidArgument(f"the address starts with {scheme}://; expected HOST:PORT, and tls=True for TLS")
            split_host_port(each)
    return addresses


def _read_pem(name: str, path: FilePath | None) -> bytes | None:
    if path is None:
        return None
    pem = plain_pem(read_named(path, f"the TLS {name}", is_secret=name == "key"))
    if b"-----BEGIN " not in pem:
        raise InvalidArgument(f"the TLS {name} {str(path)!r} is not a PEM file")
    return pem


def _files_of(tls: bool | FilePath | TLS) -> TLS:
    if not isinstance(tls, bool | str | os.PathLike | TLS):
        raise InvalidArgument(f"tls is of type {type(tls).__name__}; expected True, a CA file's path or gradwire.TLS")
    files = TLS() if isinstance(tls, bool) else tls if isinstance(tls, TLS) else TLS(ca=tls)
    if (files.cert is None) != (files.key is None):
        raise InvalidArgument("the TLS cert and key go together")
    return files


def read_pems(files: TLS) -> Pems:
    # Left to itself, grpcio trusts the roots in its wheel and not the system's.
    ca = files.ca or os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH") or ssl.get_default_verify_paths().cafile
    roots, key, cert = _read_pem("ca", ca), _read_pem("key", files.key), _read_pem("cert", files.cert)
    # gRPC would report either of these only as a failure to connect.
    if files.ca and roots and not holds_certificate(roots):
        raise InvalidArgument(f"the TLS ca {str(ca)!r} holds no certificate")
    if files.cert and files.key and not is_certificate_and_key(files.cert, files.key):
        raise InvalidArgument("the TLS cert and key are not a PEM certificate and its unencrypted key")
    return roots, key, cert


def read_token(token: str | None) -> str | None:
    token = os.environ.get("GRADWIRE_TOKEN") or None if token is None else token
    if token is not None and not isinstance(token, str):
        raise InvalidArgument(f"token is of type {type(token).__name__}; expected a string")
    return None if token is None else check_token(token.removeprefix("\ufeff").strip())


def make_target(
    address: str | Sequence[str] | None, token: str | None, tls: bool | FilePath | TLS | None, balance: str
) -> Target:
    if balance not in _POLICIES:
        raise InvalidArgument(f"balance is {balance!r}; expected 'sticky' or 'round_robin'")
    if address is None:
        address = os.environ.get("GRADWIRE_ADDRESS") or None
    if address is None:
        return Target((), balance)
    addresses, token = _read_addresses(address), read_token(token)
    files = None if tls in (None, False) else _files_of(tls)
    # A worker process may have another working directory.
    absolute = files and TLS(*[path and os.path.abspath(path) for path in vars(files).values()])
    target = Target(addresses, balance, token, read_pems(files) if files else None, absolute)
    if token and target.pems is None and not target.is_local:
        warn_caller(f"the token goes to {target} without TLS, so the network can read it")
    return target
