"""What leads on one range of shapes is compiled already, and often good on the kernel's other ranges too."""

import contextlib
import threading
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.tune.space.knobs import Config


class Leaders:
    """The best config so far of each of a kernel's searches, which run on a thread each."""

    def __init__(self) -> None:
        self._configs: dict[str, Config] = {}
        self._members, self._at_work, self._with_news = set[str](), set[str](), set[str]()
        self._changed = threading.Condition()

    @property
    def configs(self) -> list[Config]:
        with self._changed:
            return list(self._configs.values())

    @contextlib.contextmanager
    def joined(self, group: str) -> Iterator[None]:
        with self._changed:
            self._members.add(group)
            self._at_work.add(group)
        try:
            yield
        finally:
            with self._changed:
                for guards in (self._members, self._at_work, self._with_news):
                    guards.discard(group)
                self._changed.notify_all()

    def announce(self, group: str, config: Config) -> None:
        with self._changed:
            self._configs[group] = config
            self._with_news |= self._members - {group}
            self._changed.notify_all()

    def wait_for_news(self, group: str) -> bool:
        """For a search with nothing left to try. False once no other can find anything more."""
        with self._changed:
            self._at_work.remove(group)
            self._changed.notify_all()
            self._changed.wait_for(lambda: group in self._with_news or not self._at_work | self._with_news)
            if group not in self._with_news:
                return False
            self._with_news.remove(group)
            self._at_work.add(group)
            return True
