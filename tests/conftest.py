import os
from pathlib import Path

import pytest

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Real public data, which lies beside the checkout and is never committed."""
    if not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is not here")
    return SHARED_DATA


@pytest.fixture(scope="session")
def smol_tokenizer():
    from washout.models.source import resolve_model
    from washout.models.tokenizer import load_tokenizer

    return load_tokenizer(resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct"))
