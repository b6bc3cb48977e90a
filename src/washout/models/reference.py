"""The frozen starting model, which KL, DPO and the SDPO teacher are measured against."""

import copy
from typing import Any

from peft import PeftModel


def frozen_copy(model: Any) -> Any:
    """The model as it is now. Weights that do not train are shared, so under an adapter the copy is
    nearly free. Switching adapters off would not do: where the alteration is itself an adapter, that
    gives the parent, and a penalty towards the parent causes the very washout under study."""
    shared = {id(parameter): parameter for parameter in model.parameters() if not parameter.requires_grad}
    frozen = copy.deepcopy(model, shared)
    if _adapter_is_blank(frozen):
        frozen = frozen.unload()
    return frozen.requires_grad_(False).eval()


def _adapter_is_blank(model: Any) -> bool:
    """A new LoRA adapter adds exactly zero, so the copy can skip its arithmetic."""
    if not isinstance(model, PeftModel) or model.active_peft_config.modules_to_save:
        return False
    adapter = {name: weight for name, weight in model.named_parameters() if "lora_" in name}
    plain = all("lora_A" in name or "lora_B" in name for name in adapter)
    return bool(adapter) and plain and not any(w.any() for name, w in adapter.items() if "lora_B" in name)
