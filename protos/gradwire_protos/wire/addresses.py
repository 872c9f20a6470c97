"""Network addresses, as both sides read them."""

import ipaddress
import os
import socket

from gradwire_protos.errors import InvalidArgument

MAX_SOCKET_PATH = 107


def has_unix_sockets() -> bool:
    """Such as a folder's owner and mode protect."""
    return os.name == "posix" and hasattr(socket, "AF_UNIX")


def split_host_port(address: str) -> tuple[str, int]:
    if "@" in address:
        raise InvalidArgument("the address holds a user or a password; expected HOST:PORT, and the token apart from it")
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or len(port) > 5 or int(port) > 65535:
        raise InvalidArgument(f"the address is {address!r}; expected HOST:PORT with a port up to 65535")
    return host.removeprefix("[").removesuffix("]"), int(port)


def is_local(address: str) -> bool:
    """Whether traffic to this address or gRPC target stays on the machine."""
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    for scheme in ("dns:///", "dns:", "ipv4:", "ipv6:"):
        address = address.removeprefix(scheme)
    try:
        hosts = [split_host_port(part)[0] for part in address.split(",")]
        return all(host == "localhost" or ipaddress.ip_address(host).is_loopback for host in hosts)
    except ValueError:
        return False
