"""Token bytes from Hugging Face's `tokenizer.json`, without transformers or torch.

The file's `decoder` says how pieces become text, so we take the rule from there and never from the model's
name. A decoder whose output depends on a token's neighbours, such as WordPiece, is refused.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nobody_sampler.errors import ConfigError, LimitError, SamplerError
from nobody_sampler.extras import require
from nobody_sampler.limits import Limits
from nobody_sampler.vocabulary.mistral import mistral_core, read_mistral, read_tekken
from nobody_sampler.vocabulary.sizes import check_count
from nobody_sampler.vocabulary.table import BYTE_PIECES, TokenTable, byte_level_bytes, turn_end_first

_USE_TOKENIZER = "Load the tokenizer with transformers and pass it to Vocabulary.from_tokenizer."
_DAMAGED = "Download or save the model again."
_MOST_STAGES = 8
_SIZE_FACTOR = 8  # a model's files may be this many times as large as a preset,
_VALUES_FACTOR = 16  # and hold this many times as many values


def read_pretrained(name: str, revision: str | None, limits: Limits) -> TokenTable:
    """Read the tokenizer of a model folder or hub repository, with the end tokens that it declares."""
    files = _ModelFiles(name, revision, limits)
    tokenizer = files.read("tokenizer.json")
    tekken = {} if tokenizer else files.read("tekken.json")
    if not tokenizer and not tekken:
        raise ConfigError(
            "The model has no tokenizer.json or tekken.json.", place=name, remedy=_USE_TOKENIZER
        )
    settings = files.read("tokenizer_config.json")
    generation = files.read("generation_config.json")
    try:
        table = (
            read_tekken(tekken) if tekken else _read(tokenizer, settings.get("added_tokens_decoder") or {})
        )
        end = settings.get("eos_token") or ""
        spelling = (end["content"] if isinstance(end, dict) else end).encode()
        eos_ids = [token for token in table.special_ids if table.tokens[token] == spelling]
        eos_ids += [*table.eos_ids, *id_list(generation.get("eos_token_id"))]
        eos_ids = eos_ids or id_list(files.read("config.json").get("eos_token_id"))
        return table._replace(eos_ids=turn_end_first(eos_ids, table.tokens))
    except SamplerError as error:
        raise error.within(name) from None
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ConfigError(
            f"The tokenizer's files are not laid out as expected ({error!r:.200}).",
            place=name,
            remedy=_USE_TOKENIZER,
        ) from None


def read_tokenizer(tokenizer: Any, eos_ids: Iterable[int] | None) -> TokenTable:
    """Read a tokenizer object of transformers, tokenizers or mistral-common."""
    if (core := mistral_core(tokenizer)) is not None:
        table = read_mistral(core)
        return table if eos_ids is None else table._replace(eos_ids=eos_ids)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise ConfigError(
            f"A {type(tokenizer).__name__} is not a tokenizer of tokenizers or of mistral-common.",
            place="tokenizer",
            remedy="Pass what AutoTokenizer.from_pretrained returns, or use another Vocabulary loader.",
        )
    table = _read(json.loads(backend.to_str()), {})
    if eos_ids is None:
        eos_ids = id_list(getattr(tokenizer, "eos_token_id", None))
    return table._replace(eos_ids=eos_ids)


def id_list(ids: int | Iterable[int] | None) -> list[int]:
    """A setting such as `eos_token_id`, which is one id, a list or null, as a list."""
    if ids is None:
        return []
    return list(ids) if isinstance(ids, Iterable) else [ids]


def _read(tokenizer: dict[str, Any], later_additions: dict[str, Any]) -> TokenTable:
    model = tokenizer["model"]
    vocab = model["vocab"]
    check_count(len(vocab))
    if isinstance(vocab, dict):
        pieces = dict(zip(vocab.values(), vocab, strict=True))
        unknown = vocab.get(model.get("unk_token"))
    else:  # Unigram lists (piece, score) in id order
        pieces = {token: piece for token, (piece, _) in enumerate(vocab)}
        unknown = model.get("unk_id")
    added = {entry["id"]: entry for entry in tokenizer.get("added_tokens") or ()}
    added |= {int(token): entry for token, entry in later_additions.items()}
    pieces |= {token: entry["content"] for token, entry in added.items()}
    special = {token for token, entry in added.items() if entry.get("special")}
    if unknown is not None:
        special.add(unknown)

    check_count(max(pieces) + 1)
    decoder = _Decoder(tokenizer)
    tokens = decoder.spell([pieces.get(token, "") for token in range(max(pieces) + 1)])
    # Added tokens are not byte-mapped, but a decoder does turn their "▁" into spaces.
    for token in special.union(added) if decoder.byte_level else special:
        tokens[token] = pieces[token].encode()
    return TokenTable(tokens, (), special, decoder.strips_leading_space)


class _Decoder:
    """The part of a tokenizer's decoder that acts on each token alone."""

    def __init__(self, tokenizer: dict[str, Any]) -> None:
        self.byte_level = self.byte_fallback = self.strips_leading_space = False
        self.replacements: list[tuple[str, str]] = []
        if tokenizer["model"].get("end_of_word_suffix"):
            raise _no_fixed_bytes("end-of-word suffix")
        for index, stage in enumerate(_stages(tokenizer.get("decoder"))):
            if index == _MOST_STAGES:
                raise LimitError(
                    f"A decoder can have at most {_MOST_STAGES} stages.", place="decoder", remedy=_DAMAGED
                )
            match stage:
                case {"type": "ByteLevel"}:
                    self.byte_level = True
                case {"type": "ByteFallback"}:
                    self.byte_fallback = True
                case {"type": "Metaspace", "replacement": mark}:
                    self.replacements.append((mark, " "))
                    prepends = stage.get("prepend_scheme") != "never"
                    self.strips_leading_space = prepends and stage.get("add_prefix_space", True)
                case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                    self.replacements.append((old, new))
                case {"type": "Strip", "content": " ", "start": 0 | 1 as start, "stop": 0}:
                    self.strips_leading_space = start == 1
                case {"type": "Fuse"}:
                    pass
                case _:
                    raise _no_fixed_bytes(f"{stage['type']} decoder")

    def spell(self, pieces: list[str]) -> list[bytes]:
        for old, new in self.replacements:
            if len(new) > len(old):  # a few such stages would multiply the length
                raise LimitError("A decoder cannot make its pieces longer.", place="decoder", remedy=_DAMAGED)
            pieces = [piece.replace(old, new) for piece in pieces]
        if self.byte_level:
            return list(map(byte_level_bytes, pieces))
        single_bytes = BYTE_PIECES if self.byte_fallback else {}
        return [single_bytes.get(piece) or piece.encode() for piece in pieces]


def _stages(decoder: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if decoder is None:  # tokenizers then joins the pieces with spaces
        raise _no_fixed_bytes("lack of a decoder")
    if decoder["type"] == "Sequence":
        for stage in decoder["decoders"]:
            yield from _stages(stage)
    else:
        yield decoder


def _no_fixed_bytes(feature: str) -> ConfigError:
    return ConfigError(
        f"With this tokenizer's {feature}, a token's text depends on its neighbours.",
        place="tokenizer.json",
        remedy="Use a model with a byte-level BPE or SentencePiece tokenizer.",
    )


class _ModelFiles:
    """Reads a model's JSON files, which share one allowance of bytes and of values."""

    def __init__(self, name: str, revision: str | None, limits: Limits) -> None:
        self._name, self._revision, self._limits = name, revision, limits
        self._bytes_left = _SIZE_FACTOR * limits.max_source_bytes
        self._values_left = _VALUES_FACTOR * limits.max_values

    def read(self, filename: str) -> dict[str, Any]:
        """One file, or `{}` if the model has none by that name."""
        name = self._name
        path = Path(name, filename) if Path(name).is_dir() else _download(name, filename, self._revision)
        if path is None or not path.is_file():
            return {}
        try:
            content = json.loads(self._counted(path))
        except LimitError:
            raise
        except (OSError, ValueError, RecursionError) as error:
            cause = f"The file cannot be read as JSON: {error}."
        else:
            if isinstance(content, dict):
                return content
            cause = "The file does not hold a JSON object."
        raise ConfigError(cause, place=str(path), remedy=_DAMAGED)

    def _counted(self, path: Path) -> bytes:
        self._bytes_left -= path.stat().st_size
        if self._bytes_left < 0:
            cause = f"The model's JSON files are over {_SIZE_FACTOR} times as large as a source may be"
            raise self._limits.exceeded("max_source_bytes", cause, str(path))
        text = path.read_bytes()
        self._values_left -= sum(map(text.count, b",:[{"))  # one of these stands before each key and value
        if self._values_left < 0:
            cause = f"The model's JSON files hold over {_VALUES_FACTOR} times as many values as a preset may"
            raise self._limits.exceeded("max_values", cause, str(path))
        return text


def _download(name: str, filename: str, revision: str | None) -> Path | None:
    hub = require("huggingface_hub", "hub")
    errors = require("huggingface_hub.errors", "hub")
    try:
        return Path(hub.hf_hub_download(name, filename, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        # Offline, a model is usable only if the cache knows whether it has each file.
        if hub.try_to_load_from_cache(name, filename, revision=revision) is not None:
            return None
        raise model_not_found(name, error) from error
    except errors.EntryNotFoundError:
        return None
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise model_not_found(name, error) from error


def model_not_found(name: str, error: Exception) -> ConfigError:
    """The error for a model that is not a folder and could not be fetched."""
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    return ConfigError(
        f"This is not a folder, and the Hugging Face hub did not supply it: {reason}.",
        place=name,
        remedy="Check the name or path and the connection. A gated model needs `hf auth login`.",
    )
