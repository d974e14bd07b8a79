"""The mask engine. It knows characters, bytes and tokens, and no source syntax."""
