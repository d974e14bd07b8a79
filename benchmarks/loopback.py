"""Our server in a thread of this process."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from nobody_sampler.server.answers import Answerer
from nobody_sampler.server.app import make_app


@contextmanager
def on_loopback(chat, name, **options):
    """Serve a chat until the block ends, and give the address for a client."""
    server = uvicorn.Server(uvicorn.Config(make_app(Answerer(chat, name), **options), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            thread.join(30)
