"""The one OpenAI client, with the one retry policy."""

import contextlib
import json
import math
import random
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal, TypeVar

import openai
from pydantic import BaseModel, ValidationError
from tenacity import RetryCallState, Retrying, retry_if_exception

from hyperloom.endpoint import Endpoint
from hyperloom.errors import HyperloomError
from hyperloom.records.base import Record

Answer = TypeVar("Answer", bound=BaseModel)
TimeLeft = Callable[[], float]
ATTEMPTS = 4
RATE_LIMIT_PATIENCE_S = 120
"""Limits are counted by the minute, and our other questions draw on the same one."""
CHARACTERS_PER_TOKEN = 3
_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S, _LONGEST_WAIT_S = 0.5, 30, 60
_POLL_S = 0.2
_MOST_BRACES = 200
_SCHEMA_REFUSALS = (400, 415, 422, 501)


class LlmError(HyperloomError):
    """The endpoint gave no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class UnusableAnswer(LlmError):
    """The endpoint works, but this answer is not what was asked for."""


class Message(Record):
    role: Literal["system", "user", "assistant"]
    content: str


class Reply(Record):
    text: str
    is_cut_off: bool = False
    tokens: int
    """Of the question and the answer."""
    is_counted: bool = True
    """False where the endpoint gave no count, and `tokens` is estimated from the length."""

    def read(self, shape: type[Answer]) -> Answer:
        """Takes the JSON out of whatever reasoning, prose or fence surrounds it."""
        text, faults = self.text.rpartition("</think>")[2], []
        for brace in list(re.finditer(r'\{\s*"', text))[:_MOST_BRACES]:
            try:
                return shape.model_validate(json.JSONDecoder(strict=False).raw_decode(text, brace.start())[0])
            except ValidationError as error:
                fault = error.errors()[0]
                faults.append(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}")
            except (ValueError, RecursionError) as error:
                faults.append(str(error))
        if self.is_cut_off or not text.strip():
            raise UnusableAnswer(f"the answer was {'cut off' if self.is_cut_off else 'empty'}")
        cause = f" ({faults[0]})" if faults else ""
        raise UnusableAnswer(f"the answer was not the JSON that was asked for{cause}")


class Llm:
    def __init__(self, model: str | None, timeout_s: float) -> None:
        endpoint = Endpoint.from_environment(model)
        self._model, self._timeout_s, self._takes_schemas = endpoint.model, timeout_s, True
        self._client = openai.OpenAI(
            api_key=endpoint.key, base_url=endpoint.url, timeout=timeout_s, max_retries=0
        )

    @property
    def identity(self) -> str:
        """What an answer depends on besides the question, for cache keys."""
        return f"{self._client.base_url} {self._model}"

    def ask(self, instructions: str, question: str, shape: type[Answer]) -> Answer:
        messages = [Message(role="system", content=instructions), Message(role="user", content=question)]
        return self.complete(messages, shape).read(shape)

    def complete(
        self,
        messages: Sequence[Message],
        shape: type[BaseModel] | None,
        time_left: TimeLeft = lambda: math.inf,
    ) -> Reply:
        """The messages must describe `shape` too, for endpoints without structured output."""
        if shape is None or not self._takes_schemas:
            return self._retried(messages, {}, time_left)
        schema = {"name": shape.__name__, "strict": True, "schema": _strict(shape.model_json_schema())}
        try:
            return self._retried(
                messages, {"response_format": {"type": "json_schema", "json_schema": schema}}, time_left
            )
        except LlmError as error:
            if error.status not in _SCHEMA_REFUSALS:
                raise
        reply = self._retried(messages, {}, time_left)
        self._takes_schemas = False
        return reply

    def _retried(self, messages: Sequence[Message], options: dict[str, Any], time_left: TimeLeft) -> Reply:
        patience = _Patience()
        retrying = Retrying(
            retry=retry_if_exception(_is_transient),
            stop=patience.has_run_out,
            wait=patience.wait_s,
            sleep=lambda seconds: _pause(seconds, time_left),
            reraise=True,
        )
        try:
            body = retrying(self._post, messages, options, time_left)
        except openai.APIStatusError as error:
            # Not the body: some servers echo the key in it.
            status = error.status_code
            raise LlmError(f"the endpoint answered HTTP {status} for model {self._model}", status) from None
        except (openai.APITimeoutError, TimeoutError):
            raise LlmError("the endpoint timed out") from None
        except openai.APIConnectionError:
            raise LlmError("the endpoint cannot be reached; check OPENAI_BASE_URL") from None
        return _reply(body, messages)

    def _post(self, messages: Sequence[Message], options: dict[str, Any], time_left: TimeLeft) -> bytes:
        """On a thread: the client's own limit is for each read, and a trickle would never meet it."""
        body: Future[bytes] = Future()

        def post() -> None:
            try:
                sent: Any = [each.model_dump() for each in messages]
                create = self._client.chat.completions.with_raw_response.create
                body.set_result(create(model=self._model, messages=sent, **options).content)
            except Exception as error:
                body.set_exception(error)

        threading.Thread(target=post, daemon=True).start()
        _await(body, self._timeout_s, time_left)
        if not body.done():
            raise TimeoutError
        return body.result()


def estimated_tokens(*texts: str) -> int:
    return sum(map(len, texts)) // CHARACTERS_PER_TOKEN


def _pause(seconds: float, time_left: TimeLeft) -> None:
    _await(Future(), seconds, time_left)


def _await(future: Future[bytes], limit_s: float, time_left: TimeLeft) -> None:
    end = time.monotonic() + limit_s
    while not future.done() and time.monotonic() < end:
        if time_left() <= 0:
            raise LlmError("the time ran out before the model answered")
        wait([future], min(_POLL_S, end - time.monotonic()))


def _reply(body: bytes, messages: Sequence[Message]) -> Reply:
    try:
        completion = json.loads(body)
        choice = completion["choices"][0]
        text = (choice["message"].get("content") or "").encode(errors="replace").decode()
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UnusableAnswer("the answer was no chat completion; check OPENAI_BASE_URL") from None
    counted = 0
    with contextlib.suppress(LookupError, TypeError, ValueError):
        counted = max(0, sum(int(completion["usage"][f"{each}_tokens"]) for each in ("prompt", "completion")))
    return Reply(
        text=text,
        is_cut_off=choice.get("finish_reason") == "length",
        tokens=counted or estimated_tokens(text, *(each.content for each in messages)),
        is_counted=bool(counted),
    )


def _strict(schema: Any) -> Any:
    """OpenAI enforces a schema only if it is closed, and has no optional field."""
    if isinstance(schema, list):
        return list(map(_strict, schema))
    if not isinstance(schema, dict):
        return schema
    closed = {key: _strict(value) for key, value in schema.items() if key != "default"}
    if "properties" in schema:
        closed |= {"required": list(schema["properties"]), "additionalProperties": False}
    return closed


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, openai.RateLimitError):
        return error.code != "insufficient_quota"  # An empty account, which no waiting fills.
    if isinstance(error, openai.APIStatusError):
        return error.status_code >= 500 and error.status_code != 501
    return isinstance(error, openai.APIConnectionError | TimeoutError)


@dataclass
class _Patience:
    """With one question. A fault gets a few tries, and a rate limit gets time."""

    faults: int = 0

    def has_run_out(self, state: RetryCallState) -> bool:
        if isinstance(_error(state), openai.RateLimitError):
            return state.idle_for >= RATE_LIMIT_PATIENCE_S
        self.faults += 1
        return self.faults >= ATTEMPTS

    def wait_s(self, state: RetryCallState) -> float:
        error = _error(state)
        longest = min(_FIRST_BACKOFF_S * 2.0 ** (state.attempt_number - 1), _LONGEST_BACKOFF_S)
        backoff = random.uniform(longest / 2, longest)
        asked = _asked_wait_s(error.response.headers) if isinstance(error, openai.APIStatusError) else None
        if asked is None:
            return backoff
        # A server that keeps asking for no wait would be flooded for as long as we are patient.
        return min(max(asked, backoff if isinstance(error, openai.RateLimitError) else 0), _LONGEST_WAIT_S)


def _error(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _asked_wait_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d*)?", headers.get(name, "")):
            return float(headers[name]) * unit_s
    with contextlib.suppress(ValueError, OverflowError):
        return parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
    return None
