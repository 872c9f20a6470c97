"""Where a target leads: to its own addresses, to the private server of the client that it copies, or to a new one."""

import weakref

from gradwire.transport import credentials, private_names
from gradwire.transport.private_server import PrivateServer
from gradwire.transport.targets import Target, make_target
from gradwire_protos.errors import Unavailable

# The private servers that copies of a client share in place of the original's. Each ends with the last of them.
_successors: weakref.WeakValueDictionary[str, PrivateServer] = weakref.WeakValueDictionary()


class Destination:
    def __init__(self, target: Target) -> None:
        self._target = target
        # The private server that this process has started for the target, if any.
        self.private: PrivateServer | None = None

    def resolve(self) -> Target:
        """The target with addresses and secrets, which is all that a channel needs."""
        target = self._target
        if target.addresses:
            return credentials.with_secrets(target)
        if found := self._find_borrowed():
            return found
        if target.is_copy and (named := make_target(None, None, None, target.balance)).addresses:
            return named
        if self.private is None:
            self.private = _successors.get(target.client_id) or PrivateServer()
            if target.is_copy:
                _successors[target.client_id] = self.private
        if (found := self.private.reach(target)) is None:
            raise Unavailable("the private server has ended, or its folder has been removed")
        return found

    def find_private(self) -> Target | None:
        """The way to its own private server, which is started again if it has died, or to a borrowed one that runs."""
        return self.private.reach(self._target) if self.private else self._find_borrowed()

    def _find_borrowed(self) -> Target | None:
        return private_names.serving(self._target.borrowed, self._target) if self._target.borrowed else None

    def close(self) -> None:
        if self.private and not self._target.is_copy:
            self.private.stop()
