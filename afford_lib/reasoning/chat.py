"""One request to an OpenAI-compatible server, bounded in time and cached as readable JSON."""

import json
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from afford_lib.errors import LLMError, warn
from afford_lib.settings import PAPER_LLM, Settings
from afford_lib.storage.cache import cache_folder
from afford_lib.storage.files import digest, slug, write_json
from afford_lib.storage.privacy import redact

FORMAT_VERSION = 2  # 1 has neither "options" nor "photo"
_PAPERS_OWN = "gpt-4"  # never called; only its stored replies are found under this name
_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent")
_UNUSABLE = ".unusable"  # the suffix of a reply that is kept only to be looked at
_RETRY_PAUSES = (0.5, 2.0)
Messages = list[dict[str, str]]
Parsed = TypeVar("Parsed")


class UnusableReplyError(LLMError):
    """The server works, but the model said nothing that a plan can use."""


class Chat:
    def __init__(self, settings: Settings, picture: str | None = None) -> None:
        """`picture` is a data URL, which is sent with the first question."""
        self.settings, self.picture = settings, picture
        address = settings.llm_base_url or "https://api.openai.com/v1"
        self.base_url, _, query = address.partition("?")  # which may hold a key, and is never shown
        self._query = dict(parse_qsl(query))
        self.folder = Path(settings.llm_replies or cache_folder() / "replies").expanduser()

    def stored(self, messages: Messages, suffix: str = ".json") -> dict[str, Any]:
        """The record of an earlier exchange; empty if there is none, or it is damaged."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads(self._path(messages).with_suffix(suffix).read_bytes())
            if record["checksum"] == digest(record["reply"]):
                return dict(record)
        return {}

    def ask(
        self, messages: Messages, parse: Callable[[str], Parsed], **wishes: Any
    ) -> tuple[Parsed, dict]:
        """The parsed reply, and a record of the exchange. One that does not parse is asked again.

        `wishes` are request fields that are dropped if the server refuses them.
        """
        if record := self.stored(messages):
            with suppress(UnusableReplyError):
                return parse(record["reply"]), record | {"replayed": True}
        if self.settings.llm_replay_only:
            if not (record := self.stored(messages, _UNUSABLE)):
                raise UnusableReplyError("No whole reply to this prompt is stored.")
            return self._parse(record, parse), record | {"replayed": True}
        if self.settings.llm == PAPER_LLM:
            raise LLMError(
                "The paper's chat model has been shut down, and no reply of its is stored. Choose "
                "one, as in Settings.paper(run, llm='MODEL'), or llm=None for the local reasoner."
            )
        record = {"format_version": FORMAT_VERSION, "server": self._server, "messages": messages}
        record = redact(record | self._extras() | self._request(messages, wishes))
        try:
            parsed = self._parse(record, parse)
        except UnusableReplyError:
            self._store(self._path(messages).with_suffix(_UNUSABLE), record)
            raise
        self._store(self._path(messages), record)
        return parsed, record | {"replayed": False}

    def _parse(self, record: dict[str, Any], parse: Callable[[str], Parsed]) -> Parsed:
        try:
            return parse(record["reply"])
        except UnusableReplyError as error:
            cause = f"{error} It replied: {record['reply'][:300]!r}"
            raise self._error(cause, UnusableReplyError) from None

    def _store(self, path: Path, record: dict[str, Any]) -> None:
        try:
            write_json(path, record | {"checksum": digest(record["reply"])})
        except OSError as error:
            warn(f"Cannot save the reply ({error.strerror}).")

    @property
    def _server(self) -> str:
        return str(redact(self.base_url)).rstrip("/")

    def _extras(self) -> dict[str, Any]:
        """What else shapes the reply. Of the photo, only a hash is kept."""
        extras = {
            "options": self.settings.llm_options,
            "photo": self.picture and digest(self.picture),
        }
        return {name: value for name, value in extras.items() if value}

    def _path(self, messages: Messages) -> Path:
        model = _PAPERS_OWN if self.settings.llm == PAPER_LLM else str(self.settings.llm)
        key = digest(model, self._server, messages, *self._extras().values())
        return self.folder / f"{slug(model)}-{key}.json"

    def _with_picture(self, messages: Messages) -> list[Any]:
        shown: list[Any] = [dict(message) for message in messages]
        if self.picture:
            first = next(message for message in shown if message["role"] == "user")
            picture = {"type": "image_url", "image_url": {"url": self.picture}}
            first["content"] = [{"type": "text", "text": first["content"]}, picture]
        return shown

    def _request(self, messages: Messages, wishes: dict[str, Any]) -> dict[str, Any]:
        import openai

        options = {"temperature": 0, "max_tokens": self.settings.llm_max_tokens, **wishes}
        pauses = list(_RETRY_PAUSES)
        deadline = time.monotonic() + self.settings.llm_timeout
        # Errors are raised `from None`, since the server's own message may repeat the key.
        while True:
            try:
                return self._read(self._send(messages, options, deadline - time.monotonic()))
            except (TimeoutError, openai.APITimeoutError):
                raise self._error(f"No reply within {self.settings.llm_timeout:g} s.") from None
            except openai.APIConnectionError:
                raise self._error("Cannot connect to the server.") from None
            except json.JSONDecodeError:
                raise self._error("The reply is not a chat completion.") from None
            except openai.APIStatusError as error:
                status, detail = error.status_code, error.response.text
                if status in (400, 422) and _drop_refused(options, detail):
                    continue
                wait, left = _asked_wait(error.response.headers), deadline - time.monotonic()
                if (status == 429 or status >= 500) and (wait or pauses):
                    if wait >= left:
                        raise self._error(
                            f"HTTP {status}: it asks for a wait of {wait:g} s, past llm_timeout."
                        ) from None
                    time.sleep(max(0, min(wait or pauses.pop(0), left)))
                    continue
                hint = f" Check ${self._key_name}." if status in (401, 403) else ""
                raise self._error(f"HTTP {status}.{hint} {self._hide(detail)[:300]}") from None

    @property
    def _key_name(self) -> str:
        """OpenAI's key goes to OpenAI alone; any other server has a variable of its own."""
        is_openai = self.base_url.startswith("https://api.openai.com/")
        return "OPENAI_API_KEY" if is_openai else "AFFORD_LLM_API_KEY"

    def _send(self, messages: Any, options: dict[str, Any], seconds: float) -> Any:
        import openai

        key = os.environ.get(self._key_name)
        if not key and self._key_name == "OPENAI_API_KEY":
            raise self._error("No stored reply, and $OPENAI_API_KEY is not set.")
        if seconds <= 0:
            raise TimeoutError

        def tidy(request: Any) -> None:
            """The client adds OpenAI's account and custom headers from the environment."""
            if self._key_name != "OPENAI_API_KEY":
                for name in [name for name in request.headers if name.lower() not in _HEADERS]:
                    del request.headers[name]
                request.headers["Authorization"] = f"Bearer {key or 'none'}"

        connection = openai.DefaultHttpxClient(
            event_hooks={"request": [tidy]}, follow_redirects=False
        )
        client = openai.OpenAI(
            http_client=connection,
            api_key=key or "none",
            base_url=self.base_url,
            timeout=seconds,
            max_retries=0,
            default_query=self._query,
        )
        outcome: Future = Future()

        def call() -> None:
            try:
                create = client.chat.completions.create
                outcome.set_result(
                    create(
                        model=str(self.settings.llm),
                        messages=self._with_picture(messages),
                        extra_body=self.settings.llm_options,
                        **options,
                    )
                )
            except Exception as error:
                outcome.set_exception(error)

        # The client's time-out restarts with every byte, so a trickling server would outlast it.
        threading.Thread(target=call, daemon=True).start()
        with client:
            return outcome.result(seconds)

    def _read(self, completion: Any) -> dict[str, Any]:
        try:
            choice = completion.choices[0]
            reply = choice.message.content
        except (AttributeError, LookupError, TypeError):
            raise self._error("The reply is not a chat completion.") from None
        if choice.finish_reason == "length":
            raise self._error("The reply was cut off; raise llm_max_tokens.", UnusableReplyError)
        if not isinstance(reply, str) or not reply.strip():
            raise self._error("The reply was empty.", UnusableReplyError)
        return {
            "model": completion.model or self.settings.llm,
            "reply": reply,
            "prompt_tokens": getattr(completion.usage, "prompt_tokens", None),
            "completion_tokens": getattr(completion.usage, "completion_tokens", None),
        }

    def _hide(self, text: str) -> str:
        for value in (value for value in self._query.values() if len(value) > 7):
            text = text.replace(value, "[key]")
        return str(redact(text))

    def _error(self, cause: str, kind: type[LLMError] = LLMError) -> LLMError:
        return kind(redact(f"{self.settings.llm} at {self.base_url}: {cause}"))


def _asked_wait(headers: Any) -> float:
    """Seconds, from Retry-After as a number or a date; 0 if it asks for none."""
    text = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(float(text), 0)
    with suppress(ValueError):
        return max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
    return 0


def _drop_refused(options: dict[str, Any], complaint: str) -> bool:
    """Adapt to a server that refuses one of our parameters, as reasoning models do."""
    refused = next((name for name in options if name in complaint), None)
    if refused is None:  # servers word their refusal of a JSON schema in many ways
        return options.pop("response_format", None) is not None
    value = options.pop(refused)
    if refused == "max_tokens" and "max_completion_tokens" in complaint:
        options["max_completion_tokens"] = value
    return True
