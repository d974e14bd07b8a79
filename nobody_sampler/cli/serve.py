"""`serve`: an OpenAI endpoint for a local model."""

from __future__ import annotations

from typing import Annotated

import typer

from nobody_sampler.cli import options
from nobody_sampler.cli.output import remark
from nobody_sampler.constraints import ToolFormat
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.runtimes.requests import fresh_unless_seeded


def serve(
    model: options.Model = options.DEFAULT_MODEL,
    preset: options.Preset = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs --api-key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", envvar="NOBODY_SAMPLER_API_KEY", help="What each client must send."),
    ] = None,
    tool_format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="How the model writes a call, if its template does not show that."),
    ] = None,
) -> None:
    """Answer OpenAI clients with a local model, one request at a time."""
    require("nobody_sampler.server.app", "serve")
    from nobody_sampler.server.answers import Answerer
    from nobody_sampler.server.app import Server, is_loopback, listening

    if not api_key and not is_loopback(host):
        raise ConfigError(
            f"On {host!r}, anyone who reaches this machine could use the model.",
            place="--host",
            remedy="Give --api-key too, or leave --host out to serve this machine alone.",
        )
    config = fresh_unless_seeded(options.load_preset(preset)) if preset else None
    named_format = ToolFormat.named(tool_format) if tool_format else None
    with listening(host, port) as listener:  # fail before a long download
        chat = options.open_chat(model, config, None, None)
        chat.set_sampler_config(config or chat.sampler_config.replace(seed=None))
        server = Server(Answerer(chat, model, named_format), api_key, any_host=not is_loopback(host))
        name = f"[{host}]" if ":" in host else host
        remark(f"Serving {model} at http://{name}:{listener.getsockname()[1]}/v1")
        server.run([listener])
