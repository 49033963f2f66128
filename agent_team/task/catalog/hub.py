"""Downloading a published task from Hugging Face, into that library's own cache."""

from pathlib import Path

from agent_team.errors import EatError
from agent_team.task.catalog.manifest import MANIFEST
from agent_team.task.catalog.sources import DATASET


class Unavailable(EatError):
    """The dataset did not deliver the task."""


def fetch_manifest(name: str) -> Path:
    """The task's task.toml alone, so that the hardware is checked before the bulk is fetched."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(DATASET, f"{name}/{MANIFEST}", repo_type="dataset"))
    except Exception as error:  # which HTTP library's errors come through depends on the release
        raise _unavailable(name, error) from None


def fetch_task(name: str) -> Path:
    """The task's folder without its solution. The dataset's own NOTICE and LICENSE lie beside it."""
    from huggingface_hub import snapshot_download

    try:
        snapshot = snapshot_download(
            DATASET,
            repo_type="dataset",
            allow_patterns=[f"{name}/*", "NOTICE*", "LICENSE*"],
            ignore_patterns=[f"{name}/solution/*"],
        )
    except Exception as error:
        raise _unavailable(name, error) from None
    return Path(snapshot, name)


def _unavailable(name: str, error: Exception) -> Unavailable:
    from huggingface_hub import constants

    answers = (getattr(fault, "response", None) for fault in (error, error.__cause__))
    status = next((answer.status_code for answer in answers if answer is not None), None)
    if constants.HF_HUB_OFFLINE:
        why = "HF_HUB_OFFLINE is set, and the task is not whole in the cache"
    elif status in (401, 403):
        why = f"access was refused (HTTP {status}). If the dataset needs a login, set HF_TOKEN"
    elif status == 404:
        why = "the dataset is not there, or has no such task (HTTP 404)"
    elif status:
        why = f"the server failed (HTTP {status}). Try again; finished files are kept"
    elif isinstance(error, OSError) and error.filename:
        why = f"{error}. HF_HOME moves the cache"
    else:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        why = f"{constants.ENDPOINT} can't be reached ({cause}). Try again online; finished files are kept"
    return Unavailable(f"Could not download {name} from the Hugging Face dataset {DATASET}: {why}.")
