"""Our server in a thread of this process."""

import threading
from contextlib import contextmanager

from nobody_sampler.server.answers import Answerer
from nobody_sampler.server.app import Server, listening


@contextmanager
def on_loopback(chat, name, **options):
    """Serve a chat until the block ends, and give the address for a client."""
    server = Server(Answerer(chat, name), **options)
    with listening("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            thread.join(30)
