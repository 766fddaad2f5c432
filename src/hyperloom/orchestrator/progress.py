"""How a run says what it is doing."""

from typing import Protocol


class Progress(Protocol):
    def stage(self, subject: str, text: str) -> None:
        """`subject`, a kernel or the run itself, has moved on."""

    def tick(self, subject: str, text: str) -> None:
        """The same stage, a little further. May be called often, and from any thread."""

    def done(self, subject: str, text: str) -> None: ...


class Silent:
    def stage(self, subject: str, text: str) -> None:
        pass

    tick = done = stage
