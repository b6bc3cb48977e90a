"""Loading a model with its alteration, on the device and in the precision that this machine suits."""

import warnings
from typing import Any

import torch
from peft import PeftModel
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from washout.errors import InputError
from washout.models.source import ModelSource

_LOAD_ERRORS = (OSError, ValueError, RuntimeError, KeyError, SafetensorError)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def compute_dtype() -> torch.dtype:
    """bf16 on a GPU that has it. On a CPU it is several times slower than fp32."""
    native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def load_model(
    source: ModelSource,
    alteration: ModelSource | None = None,
    trained: ModelSource | None = None,
    dtype: torch.dtype | None = None,
) -> Any:
    """`source`, altered, then trained. Either step may be an adapter, or whole weights that replace
    what came before.

    An alteration is merged in fp32 and rounded once, the same way for baselines and for trained runs,
    so rounding cannot pass for washout. A trained adapter is merged only into fp32 weights, since
    bf16 would swallow much of a small update.
    """
    dtype = dtype or compute_dtype()
    if trained and not trained.is_adapter:
        source, alteration, trained = trained, None, None
    if alteration and not alteration.is_adapter:
        source, alteration = alteration, None
    model = _load_weights(source, torch.float32 if alteration else dtype)
    if alteration:
        model = _round(_merge(_attach(model, alteration, source)), dtype)
    if trained:
        model = _attach(model, trained, source)
        model = _merge(model) if dtype == torch.float32 else model
    return model.to(best_device()).eval()


def _load_weights(source: ModelSource, dtype: torch.dtype) -> Any:
    if source.is_adapter:
        raise InputError(f"'{source.name}' is an adapter, where a whole model is needed. Name its base.")
    logging.disable_progress_bar()
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            source.location,
            revision=source.commit,
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except _LOAD_ERRORS as error:
        raise InputError(f"'{source.name}' does not load as a causal language model: {error}") from error
    if report["missing_keys"]:
        # transformers fills the gaps with random numbers, and every score would then be noise.
        raise InputError(
            f"'{source.name}' lacks the weights {min(report['missing_keys'])} "
            f"({len(report['missing_keys'])} missing in all). Save the whole causal language model."
        )
    return model


def _attach(model: Any, adapter: ModelSource, base: ModelSource) -> Any:
    try:
        with warnings.catch_warnings():
            # peft only warns when weights find no place, which would leave the model unaltered.
            warnings.filterwarnings("error", message=".*(missing|unexpected) adapter keys")
            return PeftModel.from_pretrained(model, adapter.location, revision=adapter.commit)
    except (*_LOAD_ERRORS, UserWarning) as error:
        raise InputError(
            f"The adapter '{adapter.name}' does not fit '{base.name}': {str(error)[:300]}\n"
            "Set model.parent to the model that the adapter was trained on."
        ) from error


def _merge(model: Any) -> Any:
    return model.merge_and_unload().requires_grad_(True)


def _round(model: Any, dtype: torch.dtype) -> Any:
    """Parameters only: `model.to(dtype)` would also round the rotary frequencies."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    return model
