"""A conversation with a local model, on our own generation loop."""

from nobody_sampler.chat.chat import Chat, ContextFullError
from nobody_sampler.chat.reply import Reply

__all__ = ["Chat", "ContextFullError", "Reply"]
