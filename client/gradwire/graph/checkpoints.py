"""When to download the live values, so that the history behind them can be dropped."""

from collections.abc import Callable

# A checkpoint waits until replaying would cost this many times as much, so checkpoints take 1/16 of a run's time.
_REPLAY_RATIO = 15
# Less work than this is not worth protecting.
_LEAST_SECONDS = 1.0
# History is also dropped once it outgrows both the values that it rebuilds and these: in memory, and in files.
_HISTORY_BYTES = 16 << 20
_SPILLED_BYTES = 256 << 20
# A shorter download measures the round trip, and a longer one the link's rate.
_RATE_FROM_BYTES = 1 << 20
_FIRST_SECONDS_PER_BYTE = 8 / 1e9


class Schedule:
    def __init__(self) -> None:
        self._seconds_per_byte = _FIRST_SECONDS_PER_BYTE
        self._round_trip = 0.0
        self.start_over()

    def start_over(self) -> None:
        self.replay_seconds = 0.0
        self.history_bytes = self.spilled_bytes = 0
        self._losses = 0

    def note_loss(self) -> None:
        """The work since the checkpoint will be done, and counted, again."""
        self._losses += 1
        self.replay_seconds = 0.0

    def note_checkpoint(self, nbytes: int, seconds: float) -> None:
        if nbytes >= _RATE_FROM_BYTES:
            self._seconds_per_byte = seconds / nbytes
        else:
            self._round_trip = seconds
        self.start_over()

    def is_due(self, count_unsaved_bytes: Callable[[], int]) -> bool:
        # A server that dies sooner than a checkpoint falls due would otherwise be replayed to for ever.
        patience = 0.5 ** min(self._losses, 30)
        has_worked = self.replay_seconds > patience * _LEAST_SECONDS
        if not (has_worked or self.history_bytes > _HISTORY_BYTES or self.spilled_bytes > _SPILLED_BYTES):
            return False
        nbytes = count_unsaved_bytes()
        cost = self._round_trip + nbytes * self._seconds_per_byte
        return (
            (has_worked and self.replay_seconds > patience * _REPLAY_RATIO * cost)
            or self.history_bytes > max(_HISTORY_BYTES, nbytes)
            or self.spilled_bytes > max(_SPILLED_BYTES, _REPLAY_RATIO * nbytes)
        )
