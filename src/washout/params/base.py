"""What every block of params.yaml shares."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

EMBEDDED = "embedded"
"""Stands in for a path, and means the data that ships with the package."""


class Block(BaseModel):
    """Strict, so that `steps: true` or `steps: "ten"` is refused instead of being coerced."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Paths = Annotated[list[Text], BeforeValidator(_listed)]
"""One path, or a list of them."""
