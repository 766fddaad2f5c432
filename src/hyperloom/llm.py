"""The one OpenAI client, with the one retry policy."""

import os
from typing import TypeVar

import openai
from pydantic import BaseModel
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from hyperloom.errors import HyperloomError, InputError
from hyperloom.settings import Settings

Answer = TypeVar("Answer", bound=BaseModel)
DEFAULT_MODEL = "gpt-5-mini"
ATTEMPTS = 4
_LONGEST_WAIT_S = 30
_BACKOFF = wait_random_exponential(max=_LONGEST_WAIT_S)


class LlmError(HyperloomError):
    """The endpoint gave no answer."""


class UnusableAnswer(LlmError):
    """The endpoint works, but this answer is not what was asked for."""


class Llm:
    def __init__(self, settings: Settings) -> None:
        key, url = os.environ.get("OPENAI_API_KEY"), os.environ.get("OPENAI_BASE_URL")
        if not key and not url:
            raise InputError("no model endpoint: set OPENAI_API_KEY, or OPENAI_BASE_URL for your own server")
        if url and not url.startswith(("http://", "https://")):
            raise InputError("OPENAI_BASE_URL must start with http:// or https://")
        self._model = settings.llm_model or DEFAULT_MODEL
        # The client insists on a key, though a local server needs none.
        self._client = openai.OpenAI(api_key=key or "none", timeout=settings.llm_timeout_s, max_retries=0)

    @property
    def identity(self) -> str:
        """What an answer depends on besides the question, for cache keys."""
        return f"{self._client.base_url} {self._model}"

    def ask(self, instructions: str, question: str, shape: type[Answer]) -> Answer:
        retrying = Retrying(
            retry=retry_if_exception(_is_transient),
            stop=stop_after_attempt(ATTEMPTS),
            wait=_wait,
            reraise=True,
        )
        try:
            completion = retrying(
                lambda: self._client.chat.completions.parse(
                    model=self._model,
                    messages=[
                        {"role": "system", "content": instructions},
                        {"role": "user", "content": question},
                    ],
                    response_format=shape,
                )
            )
            answer = completion.choices[0].message.parsed
        except openai.APIStatusError as error:
            # Not the body: some servers echo the key in it.
            raise LlmError(
                f"the endpoint answered HTTP {error.status_code} for model {self._model}"
            ) from None
        except openai.APITimeoutError:
            raise LlmError("the endpoint timed out") from None
        except openai.APIConnectionError:
            raise LlmError("the endpoint cannot be reached; check OPENAI_BASE_URL") from None
        except (openai.OpenAIError, ValueError, TypeError, AttributeError, IndexError):
            answer = None  # The client raises these when the reply is not a chat completion of this shape.
        if answer is None:
            raise UnusableAnswer("the answer was not the JSON that was asked for")
        return answer


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code == 429 or error.status_code >= 500
    return isinstance(error, openai.APITimeoutError)


def _wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.response.headers.get("retry-after", "") if isinstance(error, openai.APIStatusError) else ""
    return min(float(asked), _LONGEST_WAIT_S) if asked.isdecimal() else _BACKOFF(state)
