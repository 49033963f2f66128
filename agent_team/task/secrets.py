"""Telling secrets from other variables, and keeping them out of text."""

import re
from collections.abc import Mapping
from pathlib import Path

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:API_?KEY|KEYS?|PASS|PASSPHRASE|PAT|AUTH|COOKIES?|DSN|WEBHOOK|CREDENTIALS?)(?:_|$)"
    r"|TOKEN(?:_|$)|SECRET|_PWD$|PASSW(?:OR)?D|^ANTHROPIC_CUSTOM_HEADERS$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"^(?:sk-|ghp_|gho_|github_pat_|glpat-|hf_|xox[abp]-|AKIA)\S{12}|://[^/\s:@]*:[^/\s@]+@"
)
_SETTING = re.compile(r"[-+]?\d{0,10}(\.\d+)?(e[-+]?\d+)?|true|false|yes|no|on|off", re.IGNORECASE)
_MODEL_KEY = r"sk-(?:ant|proj|svcacct|or)-[\w-]{16,}"

# What the usual tools keep their logins in, below the home folder.
LOGIN_FILES = (
    *(".ssh", ".aws", ".azure", ".gnupg", ".netrc", ".git-credentials", ".pypirc", ".docker/config.json"),
    *(".config/gh", ".config/gcloud", ".codex", ".claude", ".claude.json", ".cache/huggingface/token"),
    *(".kaggle", ".modal.toml", ".npmrc", ".kube", ".pgpass", ".cargo/credentials.toml", ".config/rclone"),
)


RAY_LOGIN = ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")


def ray_token_files(env: Mapping[str, str]) -> list[Path]:
    """Whoever reads one can run anything on any node, outside all isolation."""
    named = [Path(env["RAY_AUTH_TOKEN_PATH"]).expanduser()] if env.get("RAY_AUTH_TOKEN_PATH") else []
    return [*named, Path.home() / ".ray/auth_token"]


def is_secret(name: str, value: str) -> bool:
    return bool((_SECRET_NAME.search(name) and not _SETTING.fullmatch(value)) or _SECRET_VALUE.search(value))


class Redactor:
    def __init__(self, env: Mapping[str, str], also: tuple[str, ...] = (), shortest: int = 8) -> None:
        values = {
            value
            for name, value in env.items()
            # A variable that holds the path of a key is no secret, and blanking it would garble paths in the
            # record.
            if (name in also or is_secret(name, value)) and len(value) >= shortest and value[0] != "/"
        }
        known = map(re.escape, sorted(values, key=len, reverse=True))
        self._pattern = re.compile("|".join([*known, _MODEL_KEY]))

    def __call__(self, text: str) -> str:
        return self._pattern.sub("[redacted]", text)
