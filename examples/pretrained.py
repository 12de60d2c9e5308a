"""Read a model from the Hugging Face Hub, or from a folder that ``save_pretrained`` wrote."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
from huggingface_hub import errors, hf_hub_download, logging
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import jtensor as jt

T = TypeVar("T")


class LoadError(Exception):
    """One line that says why a model cannot be used."""


def load(
    name: str, supported: Mapping[str, Sequence[Any]]
) -> tuple[dict[str, Any], dict[str, jax.Array], Tokenizer]:
    """The model's settings, its weights in float32, and a tokenizer that neither pads nor cuts.

    ``supported`` has the values that the caller implements for some settings. The first of each
    must be the default of ``transformers``, which is filled in where the file has none.
    """
    settings = {key: values[0] for key, values in supported.items()}
    settings |= _read(name, "config.json", lambda path: dict(json.loads(Path(path).read_bytes())))
    for key, values in supported.items():
        if settings[key] not in values:
            allowed = " or ".join(map(repr, values))
            raise LoadError(f"{name} has {key}={settings[key]!r}, but only {allowed} is supported")
    tokenizer = _read(name, "tokenizer.json", Tokenizer.from_file)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tensors = _read(name, "model.safetensors", load_file)
    weights = {key: jt.from_data(tensor.astype("float32")) for key, tensor in tensors.items()}
    return settings, weights, tokenizer


def _read(name: str, file: str, parse: Callable[[str], T]) -> T:
    path = str(Path(name, file)) if Path(name).is_dir() else _download(name, file)
    try:
        return parse(path)
    except Exception as cause:  # The parsers have no narrower class in common.
        raise LoadError(f"cannot read {path}: {cause}") from cause


def _download(name: str, file: str) -> str:
    logging.set_verbosity_error()  # Without a network, it would log a dozen lines of retries.
    try:
        return hf_hub_download(name, file)
    except errors.LocalEntryNotFoundError as cause:
        raise LoadError(
            f"cannot reach the Hugging Face Hub, and {file} of {name} is not in its cache; "
            "connect, or name a folder that holds the model"
        ) from cause
    except errors.EntryNotFoundError as cause:
        raise LoadError(f"{name} has no {file}") from cause
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as cause:
        raise LoadError(
            f"{name} is neither a folder nor a model that you can read on the Hugging Face Hub"
        ) from cause
    except (OSError, errors.HTTPError) as cause:
        reason = " ".join(str(cause).split())
        raise LoadError(f"cannot download {file} of {name}: {reason}") from cause
