"""Messages between the workers of one fit, who all take the same exchanges in the same order."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

ABANDON, _PROBE = -1, 0  # in place of an exchange's number: no more will follow; no meaning
_PATIENCE = 0.5  # seconds between looks at the messages under way

# Delivers (exchange, sender, message) to one worker. It may return a future of the delivery.
Channel = Callable[[int, int, Any], Any]


class AbandonedError(Exception):
    """Another worker has failed, or the client has given up."""


class Peers:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.channels: Sequence[Channel] = ()  # by rank, this worker's own included
        self.is_wanted: Callable[[], bool] = lambda: True  # by the client
        self._inbox: dict[tuple[int, int], Any] = {}
        self._arrival = threading.Condition()
        self._exchanges, self._is_abandoned = 0, False

    def __len__(self) -> int:
        return len(self.channels)

    def deliver(self, exchange: int, sender: int, message: Any) -> None:
        """Put a message in the inbox. Any thread may call this."""
        with self._arrival:
            self._inbox[exchange, sender] = message
            self._is_abandoned |= exchange == ABANDON
            self._arrival.notify()

    def exchange(self, messages: Sequence[Any]) -> list[Any]:
        """Send each worker its message, and return what each has sent here."""
        self._exchanges = number = self._exchanges + 1
        self.deliver(number, self.rank, messages[self.rank])
        sent = [channel(number, self.rank, messages[k]) for k, channel in self._others()]
        keys = [(number, sender) for sender in range(len(self))]
        with self._arrival:
            while not self._arrival.wait_for(
                lambda: self._is_abandoned or all(key in self._inbox for key in keys), _PATIENCE
            ):
                self.check()
                sent = self._probe(sent)
            self.check()
            return [self._inbox.pop(key) for key in keys]

    def _probe(self, sent: list[Any]) -> list[Any]:
        """Raises if a delivery has failed. Keeps one under way, to learn of a peer that is gone."""
        under_way = [each for each in sent if each is not None and not each.done()]
        for delivery in sent:
            if delivery is not None and delivery not in under_way:
                delivery.result()
        return under_way or [channel(_PROBE, self.rank, None) for _, channel in self._others()]

    def all_gather(self, message: Any) -> list[Any]:
        return self.exchange([message] * len(self))

    def check(self, *_: object) -> None:
        if self._is_abandoned or not self.is_wanted():
            raise AbandonedError

    def abandon(self) -> None:
        """Release the others, who would wait for this worker for ever."""
        for _, channel in self._others():
            channel(ABANDON, self.rank, None)

    def _others(self) -> list[tuple[int, Channel]]:
        return [each for each in enumerate(self.channels) if each[0] != self.rank]
