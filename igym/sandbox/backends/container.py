"""The back end that runs the executor in a container of docker, podman or apptainer."""

import csv
import io
import os
import resource
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from igym.errors import UsageError
from igym.sandbox.backends.base import (
    GUEST,
    ExecutorSocket,
    Protection,
    guest_command,
    network_protection,
    spawn,
)
from igym.sandbox.backends.local import LocalBackend
from igym.sandbox.config import SandboxConfig, existing_path
from igym.sandbox.control import KIT, ControlFolder, ExecutorRecord
from igym.sandbox.guest.executor.limits import default_memory, default_processes
from igym.sandbox.guest.files import within
from igym.sandbox.guest.isolation.grants import HIDE, READ, WRITE, Grants

ENGINES = ("docker", "podman", "apptainer")
DEFAULT_IMAGE = "quay.io/jupyter/scipy-notebook:python-3.12"

# What the engines' own clients need. The driver's keys are not among them.
_CLIENT_NAMES = ("PATH", "HOME", "USER", "TMPDIR", "SSH_AUTH_SOCK", "REGISTRY_AUTH_FILE")
_CLIENT_PREFIXES = ("DOCKER_", "CONTAINER", "PODMAN_", "XDG_", "DBUS_", "SSL_CERT_")
_APPTAINER_NAMES = ("APPTAINER_CACHEDIR", "APPTAINER_TMPDIR", "APPTAINER_CONFIGDIR")


class ContainerBackend:
    """Runs a run's executor in one container, whose engine's client has a session of its own."""

    isolates = True
    variables: tuple[str, ...] = ()

    def resolve(self, config: SandboxConfig) -> SandboxConfig:
        engine = find_engine(config.engine)
        if engine is None:
            asked = config.kind == "container" or config.image or config.engine
            cause = "" if asked else "This system has no Landlock, which `local` needs. "
            raise UsageError(
                f"{cause}No working container engine was found "
                f"({config.engine or ', '.join(ENGINES)}). Install or start one, "
                "or pass `--sandbox none` to run the agent's code unconfined."
            )
        image = config.image or DEFAULT_IMAGE
        if image.endswith(".sif") or (os.sep in image and os.path.isdir(image)):
            image = existing_path(image)
        return replace(config, kind="container", engine=engine, image=image)

    def protections(self, config: SandboxConfig) -> list[Protection]:
        return [
            Protection("files", True, f"{config.engine}, with the image {config.image}"),
            network_protection(config, "the container has no network"),
        ]

    def register(self, config: SandboxConfig, control: ControlFolder) -> ExecutorRecord:
        if not (config.engine and config.image):
            raise UsageError("A container needs an engine and an image. Call resolve(config).")
        return control.create(config.kind, config.python or "python3", "/tmp", config.engine)

    def start(
        self,
        config: SandboxConfig,
        record: ExecutorRecord,
        settings: dict[str, Any],
        workspace: dict[str, Any],
        log: IO[bytes],
    ) -> ExecutorSocket:
        assert record.engine and config.image
        family, image, kit = _family(record.engine), config.image, _kit(record)
        shutil.copytree(GUEST, kit / "guest")
        shutil.copytree(settings["cloudpickle"], kit / "cloudpickle")
        os.makedirs(workspace["state"], exist_ok=True)
        settings["hidden"] += workspace["scan"]["private"]
        mounts = _mounts(_wanted(settings, workspace, record), settings["hidden"], kit / "covers")
        # Inside, each workspace is granted its own part of the shared folders.
        settings["hidden"] += [*settings["shared"], *map(os.path.realpath, settings["shared"])]
        settings["mounted"] = [*settings["shared"], *settings["mounts"], *workspace["readable"]]
        settings.update(image=True, cloudpickle=str(kit / "cloudpickle"))
        command = _guest_command(record, "executor.server")
        if family == "apptainer":
            options = _apptainer_options(config, record)
            image = image if os.path.isabs(image) or "://" in image else f"docker://{image}"
        else:
            options, command = _oci_options(config, record, family), command[1:]
        command = [*shlex.split(record.engine), *options, *mounts, image, *command]
        return spawn(command, _client_environment(), log)

    def connect(self, record: ExecutorRecord) -> ExecutorSocket | None:
        assert record.engine
        if _family(record.engine) == "apptainer":
            return LocalBackend().connect(record)
        # A socket in a mounted folder would not cross the virtual machine that macOS puts between.
        relay = _guest_command(record, "executor.relay", f"{record.scratch}/socket")
        command = [*shlex.split(record.engine), "exec", "--interactive", record.name, *relay]
        try:
            return spawn(command, _client_environment(), None)
        except OSError:
            return None

    def clear(self, record: ExecutorRecord, orderly: bool) -> None:
        assert record.engine
        family = _family(record.engine)
        if family != "apptainer":
            at_once = ["--time=0"] if family == "podman" else []
            _ask(record.engine, "rm", "--force", *at_once, record.name)
        LocalBackend().clear(record, orderly=False)


def _client_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _CLIENT_NAMES + _APPTAINER_NAMES
        or name.startswith(_CLIENT_PREFIXES)
        or name.lower().endswith("_proxy")
    }


def _family(engine: str) -> str:
    program = os.path.basename((shlex.split(engine) or [""])[0])
    for family in ENGINES:
        if family in program.replace("singularity", "apptainer"):
            return family
    raise UsageError(f"Unknown container engine {engine!r}. Choose {', '.join(ENGINES)}.")


def _ask(engine: str, *arguments: str) -> str | None:
    """The output of one of the engine's commands, or None if it failed."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            [*shlex.split(engine), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=_client_environment(),
            timeout=60,
            check=True,
        ).stdout.decode(errors="replace")
    return None


def find_engine(wanted: str | None) -> str | None:
    """`wanted`, or else the first usual engine, provided that it answers."""
    if wanted:
        _family(wanted)
    for engine in [wanted] if wanted else filter(shutil.which, ENGINES):
        # A docker client is often installed without a daemon; `version` asks both.
        if _ask(engine, "version") is not None:
            return engine
    return None


def _mount_option(**fields: str) -> list[str]:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(
        f"{name}={value}" if value else name for name, value in fields.items()
    )
    return ["--mount", line.getvalue()]


def _kit(record: ExecutorRecord) -> Path:
    """Copies of the code that runs inside: an engine's VM may not see the originals."""
    return Path(record.path, KIT)


def _guest_command(record: ExecutorRecord, *arguments: str) -> list[str]:
    return guest_command(record.python, *arguments, guest=_kit(record) / "guest")


def _wanted(
    settings: dict[str, Any], workspace: dict[str, Any], record: ExecutorRecord
) -> dict[str, str]:
    """The host's paths that the container needs, each to READ or to WRITE."""
    shared = settings["shared"]
    written = [workspace["cwd"], workspace["state"], *workspace["writable"]]
    wanted = {p: READ for p in settings["mounts"] if os.path.realpath(p) not in settings["hidden"]}
    for root in shared:
        in_run = within(os.path.realpath(root), os.path.dirname(record.path))
        wanted[root] = WRITE if in_run or any(within(path, root) for path in written) else READ
    wanted |= dict.fromkeys(workspace["readable"], READ)
    # What lies in a shared folder may have been swapped for a link, and needs no mount of its own.
    wanted |= {path: WRITE for path in written if not any(within(path, root) for root in shared)}
    wanted |= {str(_kit(record)): READ, settings["outbox"]: WRITE}
    return {path: rule for path, rule in wanted.items() if os.path.exists(path)}


def _mounts(wanted: dict[str, str], hidden: list[str], covers: Path) -> list[str]:
    """Options that show each path under its given and its real name, with hidden ones covered."""
    plan, sources = Grants(), {}
    aliases = [(name, path) for path in wanted for name in (path, os.path.realpath(path))]
    for name, path in aliases:
        real = os.path.realpath(path)
        for hole in filter(os.path.exists, hidden):
            if within(hole, real):
                plan.rules[inside := name + hole[len(real) :]] = HIDE
                sources[inside] = str(covers) + inside if os.path.isdir(hole) else os.devnull
    for name, path in aliases:
        plan.rules[name], sources[name] = wanted[path], os.path.realpath(path)

    options = []
    for path, rule in plan.changes():
        # A cover is read-only, so it has to bring the mount points that lie beneath it.
        point = Path(str(covers) + path)
        if rule == HIDE or plan.rule_for(os.path.dirname(path)) == HIDE:
            point.parent.mkdir(parents=True, exist_ok=True)
            if os.path.isdir(path):
                point.mkdir(exist_ok=True)
            else:
                point.touch()
        access = {} if rule == WRITE else {"ro": ""}
        options += _mount_option(type="bind", source=sources[path], destination=path, **access)
    return options


def _oci_options(config: SandboxConfig, record: ExecutorRecord, family: str) -> list[str]:
    assert record.engine
    options = ["run", "--rm", "--interactive", "--sig-proxy=false", "--log-driver=none"]
    options += ["--name", record.name, "--workdir", "/", "--entrypoint", record.python]
    options += ["--cap-drop=ALL", "--security-opt=no-new-privileges"]
    # Relabelling the user's folders for SELinux would change them for good.
    options += ["--security-opt=label=disable"]
    options += [f"--shm-size={config.memory or default_memory()}"]
    options += [] if config.network else ["--network=none"]
    # Without a root daemon, the container's root already is the user.
    if family == "podman":
        rootless = os.geteuid() != 0
        options += ["--http-proxy=false", "--pids-limit=-1"]
        if sys.platform == "linux":
            # Podman asks for limits that a confined host may be unable to grant.
            files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            tasks = int(Path("/proc/sys/kernel/pid_max").read_text())
            tasks = min(tasks, resource.getrlimit(resource.RLIMIT_NPROC)[1] % 2**63)
            options += [f"--ulimit=nofile={files}:{files}", f"--ulimit=nproc={tasks}:{tasks}"]
    else:
        rootless = "rootless" in (_ask(record.engine, "info", "-f", "{{.SecurityOptions}}") or "")
        options += [f"--pids-limit={32 * (config.processes or default_processes())}"]
    options += ["--user", "0:0" if rootless else f"{os.geteuid()}:{os.getegid()}"]
    if os.path.exists("/dev/nvidiactl") and shutil.which("nvidia-ctk"):
        options += ["--gpus=all" if family == "docker" else "--device=nvidia.com/gpu=all"]
    return options


def _apptainer_options(config: SandboxConfig, record: ExecutorRecord) -> list[str]:
    options = ["exec", "--containall", "--no-home", "--no-mount", "bind-paths,hostfs,cwd"]
    options += ["--pwd", "/", *([] if config.network else ["--net", "--network", "none"])]
    # Otherwise root's container asks for every capability, and needs none.
    options += ["--userns"] if os.geteuid() == 0 else []
    options += ["--nv"] if os.path.exists("/dev/nvidiactl") else []
    return options + _mount_option(type="bind", source=record.scratch, destination=record.scratch)
