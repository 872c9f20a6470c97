"""Finds the replicas behind a target, and picks the one for a client to keep to.

gRPC would pick by itself, but anew whenever a connection ends, and a client's values are on the one that it had.
"""

import ipaddress
import os
import random
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from gradwire.transport.failures import Unreachable, translate
from gradwire.transport.link import Link
from gradwire.transport.targets import Replica, Target, addresses_of
from gradwire_protos.errors import Error, InvalidArgument, Unavailable
from gradwire_protos.v1.service_pb2 import InfoReply
from gradwire_protos.wire.addresses import split_host_port
from gradwire_protos.wire.rpcs import SERVICE

_PROBE_SECONDS = 3.0
# Once one replica has answered, the others get this long, plus as long as that one took.
_STRAGGLER_SECONDS = 0.25
# Clients that start together see the same figures, so they spread over all that have this much of the most room.
_ROOMY = 0.8
# The shared generator is the user's.
_random = random.SystemRandom()

Answers = dict[Replica, InfoReply | Error]


def replicas_of(target: Target) -> list[Replica]:
    """Empty where the choice is not ours: for a socket, an IP address, a proxy, or a name that is not known now."""
    name = target.addresses[0]
    if target.balance != "sticky" or name.startswith(("unix:", "unix-abstract:", "xds:", "vsock:")):
        return []
    if len(target.addresses) > 1:
        return [Replica(*found, name) for found in addresses_of(target.addresses)]
    scheme, _, rest = name.partition(":")
    with suppress(InvalidArgument):
        if scheme in ("ipv4", "ipv6"):
            listed = rest.split(",")
            return [Replica(*split_host_port(each), listed[0]) for each in listed] * (len(listed) > 1)
        server = ""
        if scheme == "dns":
            server, _, name = rest[2:].partition("/") if rest.startswith("//") else ("", "", rest)
        host, port = split_host_port(name)
        if not (_is_numeric(host) or (not target.is_local and _is_behind_proxy(host))):
            found = [(ip, port) for ip in _ask(server, host)] if server else addresses_of([name])
            return [Replica(*each, name, is_direct=True) for each in found]
    return []


def _is_numeric(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def _is_behind_proxy(host: str) -> bool:
    """By gRPC's own variables. A proxy looks the name up itself."""
    if not any(map(os.environ.get, ("grpc_proxy", "https_proxy", "http_proxy"))):
        return False
    from urllib import request

    exempt = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy", "")  # noqa: SIM112
    return not request.proxy_bypass_environment(host, {"no": exempt})  # type: ignore[attr-defined]


def _ask(server: str, host: str) -> list[str]:
    """For a target that names its own name server, as `dns://10.0.0.10:53/gradwire:50051` does."""
    # Few programs get here, so the others are spared its import.
    from dns import exception, resolver

    where, port = split_host_port(server if server.rpartition("]")[2].count(":") else f"{server}:53")
    try:
        asking = resolver.make_resolver_at(where, port)
        return list(asking.resolve_name(host, socket.AF_UNSPEC, lifetime=_PROBE_SECONDS).addresses())
    except exception.DNSException:
        return []


def _probe(target: Target, replicas: Sequence[Replica], awaited: Replica | None = None) -> Answers:
    """Asks them all at once, each on a new connection. Only the `awaited` one is given all the time there is."""
    arrived: SimpleQueue[tuple[Replica, InfoReply | Error]] = SimpleQueue()

    def ask(replica: Replica, channel: grpc.Channel) -> None:
        # ValueError says that the channel was closed before the call began.
        with suppress(ValueError):
            try:
                info: Any = channel.unary_unary(
                    f"/{SERVICE.full_name}/Info", response_deserializer=InfoReply.FromString
                )
                arrived.put((replica, info(b"", timeout=_PROBE_SECONDS, metadata=target.authorization)))
            except grpc.RpcError as failure:
                arrived.put((replica, translate(failure, target)))

    answers: Answers = {}
    began, deadline = time.monotonic(), float("inf")
    with ExitStack() as stack, suppress(Empty):
        for replica in replicas:
            channel = target.open_channel(replica)
            thread = threading.Thread(target=ask, args=(replica, channel), name="gradwire-probe", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(channel.close)
        while len(answers) < len(replicas):
            is_patient = awaited is not None and awaited not in answers
            left = 2 * _PROBE_SECONDS if is_patient else min(deadline - time.monotonic(), 2 * _PROBE_SECONDS)
            replica, answer = arrived.get(timeout=max(left, 0))
            answers[replica] = answer
            if isinstance(answer, InfoReply) and not answer.draining:
                deadline = min(deadline, 2 * time.monotonic() - began + _STRAGGLER_SECONDS)
    return answers


def _roomiest(answers: Answers, needed: int = 0) -> Replica | None:
    rooms = {at: x.room for at, x in answers.items() if isinstance(x, InfoReply) and not x.draining}
    least = max(_ROOMY * max(rooms.values(), default=0), needed)
    return _random.choice(roomy) if (roomy := [at for at, room in rooms.items() if room >= least]) else None


def first_choice(target: Target) -> Replica | None:
    """If none answers, it is the one whose error says most."""
    replicas = replicas_of(target)
    if len(replicas) < 2:
        return next(iter(replicas), None)
    answers = _probe(target, replicas)
    return _roomiest(answers) or max(replicas, key=lambda at: _is_there(answers.get(at)))


def _is_there(answer: InfoReply | Error | None) -> bool:
    """A wrong token or certificate shows that something has answered, too."""
    return answer is not None and not isinstance(answer, TimeoutError) and type(answer) is not Unreachable


def successor_of(link: Link) -> Replica | None:
    """For a link whose server is draining. Failing any other, it is the same address, where a new server may start."""
    return _other_choice(link.target, link.replica) or link.replica


def better_than(link: Link, outage: Unavailable, may_leave_values: bool) -> Replica | None:
    """A client stays with its replica unless that is gone, or has no room where another has."""
    if isinstance(outage, Unreachable):
        return None if link.is_worth_waiting_for() else _choice_after_outage(link.target, link.replica)
    if outage.needed_bytes and (may_leave_values or not link.has_flushed):
        return _other_choice(link.target, link.replica, outage.needed_bytes)
    return None


def _other_choice(target: Target, current: Replica | None, needed: int = 0) -> Replica | None:
    """One that takes new clients, and has room for so many bytes."""
    others = [replica for replica in replicas_of(target) if replica != current]
    return _roomiest(_probe(target, others), needed)


def _choice_after_outage(target: Target, current: Replica | None) -> Replica | None:
    """None as long as the current one answers, or no other does."""
    if not (others := [replica for replica in replicas_of(target) if replica != current]):
        return None
    answers = _probe(target, [*others, current] if current else others, current)
    if not (current and (better := _roomiest(answers))):
        return _roomiest(answers)
    answer = answers.get(current)
    # The fault may have been this machine's own network, which came back between the two probes.
    if isinstance(answer, Unavailable):
        answer = _probe(target, [current], current).get(current)
    return None if isinstance(answer, InfoReply) else better
