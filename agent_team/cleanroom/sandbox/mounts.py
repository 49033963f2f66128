"""The clean room's mounts and variables. Nothing is inside unless it is named here."""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_team.cleanroom.sandbox.agents import login_variables
from agent_team.cleanroom.sandbox.login import prepare_claude_home
from agent_team.cleanroom.sandbox.spec import Spec
from agent_team.errors import EatError
from agent_team.home import EAT_HOME, PACKAGE
from agent_team.machine.files import link_chain
from agent_team.machine.gpu.devices import Gpu
from agent_team.machine.process.isolation import why_unavailable
from agent_team.machine.room import MARKER
from agent_team.run.settings import VARIABLES

_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/sys",
    "/opt/nvidia",
    "/opt/amdgpu",
)
_CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY")
_PLACES = ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "LD_LIBRARY_PATH")
_OUR_PARTS = ("agent_team", "cleanroom", "scripts")
_PASSED = (
    *VARIABLES,
    *("LANG", "LC_ALL", "TERM", "TZ", "RESUME_SESSION_ID", "EAT_ALLOWED_RO", "EAT_GPU_TIMEOUT", "EAT_AGENT"),
    *("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_MAX_OUTPUT_TOKENS", "CLAUDE_CODE_EFFORT_LEVEL"),
    *("CLAUDE_CODE_PROMPT_CACHE_TTL", "CLAUDE_CODE_MAX_CONTEXT_TOKENS"),
)


@dataclass(frozen=True)
class Mounts:
    """The command that opens the room, the variables inside, and the paths that can be seen there."""

    argv: list[str]
    env: dict[str, str]
    visible: list[Path]


def require_bubblewrap() -> None:
    reason = why_unavailable()
    if not reason:
        probe = subprocess.run(
            [*_namespaces(), "--ro-bind", "/", "/", "true"], capture_output=True, text=True
        )
        reason = f"its namespaces can't be made ({probe.stderr.strip()})" if probe.returncode else None
    if reason:
        elsewhere = " Use a Linux machine or virtual machine." if sys.platform != "linux" else ""
        raise EatError(f"The clean room never runs unsandboxed, and {reason}.{elsewhere}")


def build_mounts(spec: Spec, called_from: Path, sockets: Path, leases: Path, gpus: Sequence[Gpu]) -> Mounts:
    """`called_from` is the copy of EAT whose scripts the command names; it need not be the installed one."""
    system = [
        path
        for path in (*map(Path, _SYSTEM), *Path("/opt").glob("rocm*"), *Path("/opt").glob("cuda*"))
        if path.exists()
    ]
    ours = [Path(sys.prefix), Path(sys.base_prefix), PACKAGE, *link_chain(Path(sys.executable))]
    ours += [home / part for home in (called_from, EAT_HOME) for part in _OUR_PARTS if (home / part).exists()]
    ours += [
        Path(spec.env[name]).absolute() for name in _CERTIFICATES if Path(spec.env.get(name, "")).is_file()
    ]
    writable = [spec.repo.root, spec.repo.common_dir, spec.home, spec.work, sockets, leases]
    mounts: dict[Path, tuple[str, ...]] = {Path(folder): ("--tmpfs",) for folder in ("/tmp", "/var/tmp")}
    for path in (*system, *ours, *spec.sources):
        mounts[path.resolve()] = ("--ro-bind", str(path.resolve()))
    mounts |= {path: ("--bind", str(path)) for path in writable}
    for path in _closed(spec):
        if path.exists() and not path.is_symlink() and _inside(path, mounts):
            mounts[path] = ("--tmpfs",) if path.is_dir() else ("--ro-bind", os.devnull)
    for path in (*system, *ours, *spec.sources):
        if path != path.resolve() and not _inside(path, mounts):
            mounts[path] = ("--symlink", str(path.resolve()))
    for inside, outside in prepare_claude_home(spec.env, spec.home).items():
        mounts[inside] = ("--bind", str(outside))
    mounts[MARKER] = ("--ro-bind", str(sockets / MARKER.name))
    argv = [
        *_namespaces(),
        "--dev",
        "/dev",
        *(("--bind", "/proc") if os.geteuid() == 0 else ("--proc",)),
        "/proc",
    ]
    for device in device_files(gpus):
        argv += ["--dev-bind-try", device, device]
    for path in sorted(mounts, key=lambda path: len(path.parts)):
        argv += [*mounts[path], str(path)]
    argv += ["--remount-ro", "/", "--chdir", str(Path.cwd()), "--"]
    shown = [path for path, how in mounts.items() if how not in (("--tmpfs",), ("--ro-bind", os.devnull))]
    visible = [*shown, *map(Path, ("/tmp", "/var/tmp", "/dev", "/proc"))]
    return Mounts(argv, _environment(spec, called_from, leases, shown), visible)


def device_files(gpus: Sequence[Gpu]) -> list[str]:
    if unknown := [str(gpu.index) for gpu in gpus if not gpu.device_file and not Path("/dev/dxg").exists()]:
        raise EatError(
            f"The driver does not name the device file of GPU {', '.join(unknown)}, so the room can't show it alone."
        )
    common = {
        "nvidia": (
            "/dev/nvidiactl",
            "/dev/nvidia-uvm",
            "/dev/nvidia-uvm-tools",
            "/dev/nvidia-caps",
            "/dev/dxg",
        ),
        "amd": ("/dev/kfd", "/dev/dxg"),
    }
    return list(
        dict.fromkeys(file for gpu in gpus for file in (*common[gpu.vendor], gpu.device_file) if file)
    )


def _namespaces() -> list[str]:
    bwrap = [
        shutil.which("bwrap") or "bwrap",
        "--unshare-user",
        "--unshare-net",
        "--unshare-ipc",
        "--unshare-uts",
    ]
    bwrap += ["--die-with-parent", "--cap-drop", "ALL"]
    if os.geteuid():
        return [*bwrap, "--unshare-pid"]
    # For root, bubblewrap covers parts of its own /proc, and the kernel then refuses the agents' inner one.
    return [
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        *bwrap,
        "--uid",
        "1000",
        "--gid",
        "1000",
    ]


def _inside(path: Path, mounts: dict[Path, tuple[str, ...]]) -> bool:
    """Whether a folder that is already shown holds `path`."""
    return any(mounts.get(parent, ("--tmpfs",)) != ("--tmpfs",) for parent in path.parents)


def _closed(spec: Spec) -> Iterator[Path]:
    """What stays out even if it lies below something that is shown."""
    yield from (spec.folder, EAT_HOME / "gym")
    # A conda base holds all of the user's environments.
    yield from (
        Path(prefix, name).resolve() for prefix in (sys.prefix, sys.base_prefix) for name in ("envs", "pkgs")
    )
    for source in spec.sources:  # its git history may hold commits that the user has not allowed
        for folder, folders, files in os.walk(source.resolve()):
            if ".git" in folders or ".git" in files:
                yield Path(folder, ".git")
            folders[:] = [name for name in folders if name != ".git"]
    for folder, folders, files in os.walk("/etc"):  # whatever is not world-readable
        private = {n for n in (*folders, *files) if not Path(folder, n).lstat().st_mode & stat.S_IROTH}
        yield from (Path(folder, name) for name in private)
        folders[:] = [name for name in folders if name not in private]


def _environment(spec: Spec, called_from: Path, leases: Path, shown: Sequence[Path]) -> dict[str, str]:
    wanted = {*_PASSED, *_CERTIFICATES, *spec.env.get("EAT_ALLOWED_ENV", "").replace(",", " ").split()}
    wanted |= login_variables(spec.agents)
    env = {name: value for name, value in spec.env.items() if name in wanted or name.startswith("ANTHROPIC_")}
    search = [
        *spec.env.get("PATH", "").split(os.pathsep),
        "/usr/bin",
        "/bin",
        str(Path(sys.executable).parent),
    ]

    def visible(entries: Sequence[str]) -> str:
        return os.pathsep.join(
            dict.fromkeys(e for e in entries if any(Path(e).is_relative_to(p) for p in shown))
        )

    env |= {name: kept for name in _PLACES if (kept := visible(spec.env.get(name, "").split(os.pathsep)))}
    return env | {
        "PATH": visible(search),
        "HOME": str(spec.home),
        "EAT_HOME": str(called_from),
        "EAT_PYTHON": sys.executable,
        "EAT_CLEAN": str(spec.folder),
        "EAT_STATE_DIR": str(spec.work),
        "EAT_LEASE_DIR": str(leases),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
