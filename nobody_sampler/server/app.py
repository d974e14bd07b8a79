"""The HTTP side: who may ask, how many may wait, and the one thread that runs the model.

The event loop only reads, refuses and sends, so it answers at once while the model is busy. A request's task
waits for its turn and then for the thread. It is cancelled when its client leaves, which the thread sees
before its next token.
"""

from __future__ import annotations

import asyncio
import json
import logging
import re
import secrets
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from nobody_sampler.chat import ContextFullError
from nobody_sampler.checks import shown
from nobody_sampler.errors import ConfigError, OverruledError, SamplerError
from nobody_sampler.server.answers import Answerer, Data
from nobody_sampler.server.bodies import ChatBody, CompletionBody

MOST_BODY_BYTES = 4 * 2**20
MOST_REQUESTS = 64  # under way at once: one runs, and the others wait

_LOOPBACK = r"(?i:localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
_LOOPBACK_ORIGIN = f"https?://{_LOOPBACK}"
_CODES: dict[type, str] = {ContextFullError: "context_length_exceeded", OverruledError: "overruled"}

_log = logging.getLogger(__name__)

_Event = Data | Exception | None  # None is the end


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach an address, such as `127.0.0.1` or `::1`."""
    return host == "::1" or re.fullmatch(_LOOPBACK, host) is not None


def listening(host: str, port: int) -> socket.socket:
    """A socket for `Server.run`. Clients that come before the server runs wait in its backlog."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        remedy = "Give a port that is free, and an address of this machine."
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.", remedy=remedy) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's second write waits 40 ms
    return listener


class Server(uvicorn.Server):
    """With `any_host`, it answers under any name, and only the key guards it."""

    def __init__(self, answerer: Answerer, api_key: str | None = None, *, any_host: bool = False) -> None:
        self._answerer, self._api_key, self._any_host = answerer, api_key, any_host
        self._created = int(time.time())
        self._turn, self._thread = asyncio.Lock(), ThreadPoolExecutor(1, "model")
        self._under_way: set[asyncio.Task[None]] = set()
        routes = [
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._models),
            Route("/v1/chat/completions", partial(self._complete, ChatBody), methods=["POST"]),
            Route("/v1/completions", partial(self._complete, CompletionBody), methods=["POST"]),
        ]
        app = Starlette(routes=routes, exception_handlers={HTTPException: lambda _, error: _refusal(error)})
        for_local_pages = CORSMiddleware(app, (), ["*"], ["*"], allow_origin_regex=_LOOPBACK_ORIGIN)
        super().__init__(uvicorn.Config(for_local_pages, log_config=None, timeout_graceful_shutdown=5))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._under_way:
            task.cancel()
        await super().shutdown(sockets)

    def _admit(self, request: Request) -> None:
        """A web page can send requests to loopback, also under its own name once it has rebound that."""
        headers = request.headers
        if not self._any_host and not re.fullmatch(_LOOPBACK, headers.get("host", "")):
            raise HTTPException(403, "This server answers only as localhost. To open it up, give --host.")
        if "origin" in headers and not re.fullmatch(_LOOPBACK_ORIGIN, headers["origin"]):
            raise HTTPException(403, "This server does not answer the pages of another site.")
        key = headers.get("authorization", "").partition(" ")[2].encode("latin-1")
        if self._api_key and not secrets.compare_digest(key, self._api_key.encode()):
            raise HTTPException(401, "The API key is missing or wrong. Send it as Authorization: Bearer KEY.")

    def _check_model(self, name: str) -> None:
        if name and name != (served := self._answerer.name):
            raise HTTPException(404, f"There is no model {shown(name)} here. Ask for {served!r}.")

    async def _models(self, request: Request) -> Response:
        self._admit(request)
        self._check_model(name := request.path_params.get("name", ""))
        model = {"id": self._answerer.name, "object": "model", "created": self._created, "owned_by": "local"}
        return _response(model if name else {"object": "list", "data": [model]})

    async def _complete(self, kind: type[ChatBody | CompletionBody], request: Request) -> Response:
        self._admit(request)
        if len(self._under_way) >= MOST_REQUESTS:
            raise HTTPException(429, f"{MOST_REQUESTS} requests are under way already. Try again later.")
        events = asyncio.Queue[_Event]()
        task = asyncio.create_task(self._wait_and_answer(kind, request, events.put_nowait))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        first = await events.get()
        if not isinstance(first, dict):
            return _refusal(first or RuntimeError("A request ended with no reply."))
        if request.state.is_stream:
            return StreamingResponse(_stream(first, events), media_type="text/event-stream")
        return _response(first)

    async def _wait_and_answer(
        self, kind: type[ChatBody | CompletionBody], request: Request, send: Callable[[_Event], None]
    ) -> None:
        has_left, this, loop = threading.Event(), asyncio.current_task(), asyncio.get_running_loop()

        def generate(body: ChatBody | CompletionBody) -> None:
            for step in self._answerer.answer(body):
                if has_left.is_set():
                    return
                if step is not None:
                    loop.call_soon_threadsafe(send, step)

        try:
            body = kind.read(await _read_json(request))
            self._check_model(body.model)
            request.state.is_stream = body.stream
            leaving = asyncio.ensure_future(request.receive())  # all that can follow a body is the end
            leaving.add_done_callback(lambda _: this and this.cancel())
            async with self._turn:
                await loop.run_in_executor(self._thread, generate, body)
        except (ClientDisconnect, asyncio.CancelledError):  # only a client that has not left will read this
            send(HTTPException(503, "The server is shutting down."))
        except Exception as error:
            send(error)
        finally:
            has_left.set()
            send(None)


async def _read_json(request: Request) -> Data:
    too_large = HTTPException(413, f"A request is at most {MOST_BODY_BYTES:,} bytes. Shorten the messages.")
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    text = bytearray()
    async for piece in request.stream():
        text += piece
        if len(text) > MOST_BODY_BYTES:
            raise too_large
    remedy = 'Send an object such as {"messages": [{"role": "user", "content": "Hello"}]}.'
    try:
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The request is not JSON: {error}.", remedy=remedy) from None
    if not isinstance(body, dict):
        raise ConfigError(f"The request is {shown(body)}, and not an object.", remedy=remedy)
    return body


async def _stream(event: _Event, events: asyncio.Queue[_Event]) -> AsyncIterator[str]:
    while event is not None:
        yield f"data: {json.dumps(_described(event)[0] if isinstance(event, Exception) else event)}\n\n"
        event = await events.get()
    yield "data: [DONE]\n\n"


def _described(error: Exception) -> tuple[Data, int]:
    """An error in OpenAI's shape, and its status."""
    fields: Data = {"type": "invalid_request_error", "param": None, "code": _CODES.get(type(error))}
    if isinstance(error, HTTPException):
        return {"error": fields | {"message": error.detail}}, error.status_code
    if isinstance(error, SamplerError):
        fields |= {"message": str(error), "param": error.place or None}
        if isinstance(error, OverruledError):
            return {"error": fields | {"overruled": error.overruled}}, 422
        return {"error": fields}, 400
    _log.error("A request failed.", exc_info=error)
    return {
        "error": fields | {"type": "server_error", "message": "The server failed. Its log says why."}
    }, 500


def _refusal(error: Exception) -> Response:
    return _response(*_described(error))


def _response(data: Data, status: int = 200) -> Response:
    """In ASCII, since a message may quote a lone surrogate of the request."""
    return Response(json.dumps(data), status, media_type="application/json")
