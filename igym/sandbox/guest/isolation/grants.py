"""Which paths sandboxed code may reach."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Collection, Iterable, Iterator

from ..files import lineage, listing, read, within

READ, WRITE, DEVICE, HIDE = "read", "write", "device", "hide"

_SYSTEM = "/bin /sbin /lib /lib32 /lib64 /sys /nix/store /gnu/store /var/cache/fontconfig"
# These folders also hold passwords, tokens and people's projects, so their entries go by name.
# A name that ends in * is a prefix.
_ENTRIES = {
    "/etc": "alternatives ca-certificates crypto-policies debian_version fonts gai.conf group "
    "host.conf hosts java* ld.so.* ld-musl* locale.alias localtime lsb-release magic matplotlibrc "
    "mime.types nsswitch.conf OpenCL openmpi os-release passwd perl protocols python* R "
    "resolv.conf services terminfo texmf timezone vulkan",
    "/etc/ssl": "cert.pem certs openssl.cnf",
    "/etc/pki": "ca-trust",
    "/etc/pki/tls": "cert.pem certs openssl.cnf",
    "/opt": "amdgpu cuda* intel nvidia rocm*",
    "/usr": "aarch64-* bin include lib lib32 lib64 libexec sbin share x86_64-*",
    "/usr/local": "bin cuda* include lib lib64 libexec nvidia sbin share",
}
# A prefix can be a project or a home folder, so only its usual parts are granted.
_PREFIX_PARTS = "bin include lib lib64 libexec pyvenv.cfg"
_CONDA_PARTS = "aarch64-conda* compiler_compat etc fonts nvvm sbin share ssl targets x86_64-conda*"
_DEVICES = "full null random urandom zero"
_ACCELERATORS = "dri dxg infiniband kfd nvidia*"
_CREDENTIALS = {
    *(".aws", ".azure", ".boto", ".env", ".envrc", ".git-credentials", ".gnupg", ".kaggle"),
    *(".kube", ".netrc", ".npmrc", ".pgpass", ".pypirc", ".s3cfg", ".ssh", "kaggle.json"),
    *("id_ecdsa", "id_ed25519", "id_rsa", "secrets.toml"),
}
_GIT_SECRETS = (
    rb"://[^/\s:]*:[^/\s]*@",  # An address with a password,
    rb"://[^/\s]{20,}@",  # or with a token as its user.
    rb"^\s*(extraheader|\w*(password|token))\s*=|password=",
)


def _entries(folder: str, patterns: str) -> list[str]:
    names = patterns.split()
    prefixes = tuple(name[:-1] for name in names if name.endswith("*"))
    return [
        os.path.join(folder, name)
        for name in listing(folder)
        if name in names or name.startswith(prefixes)
    ]


def accelerators() -> list[str]:
    return _entries("/dev", _ACCELERATORS)


def user_base() -> str | None:
    """Where `pip install --user` put packages, if this interpreter uses any from there."""
    with_system = True
    try:
        with open(os.path.join(_environment(), "pyvenv.cfg"), "rb") as file:
            with_system = b"include-system-site-packages=true" in file.read().replace(b" ", b"")
    except OSError:
        pass
    return site.getuserbase() if with_system and os.path.isdir(site.getusersitepackages()) else None


def _environment() -> str:
    # The executor runs without `site`, so sys.prefix does not know of a virtual environment.
    return os.path.dirname(os.path.dirname(sys.executable))


def _borrowed_packages() -> list[str]:
    """Other environments' packages that a `.pth` file brings in, as `uv run --with` does.

    The source of an editable install is not among them: it is one of the user's projects.
    """
    folder = os.path.join(_environment(), "lib/python{}.{}/site-packages".format(*sys.version_info))
    hooks = [os.path.join(folder, name) for name in listing(folder) if name.endswith(".pth")]
    if not any(b"-packages" in read(hook) for hook in hooks):
        return []
    import subprocess

    question = "import os, sys; os.write(1, b'\\0'.join(map(os.fsencode, ['', *sys.path])))"
    answer = subprocess.run([sys.executable, "-Ic", question], input=b"", capture_output=True)
    paths = os.fsdecode(answer.stdout).split("\0")
    return [path for path in paths if path.endswith(("/site-packages", "/dist-packages"))]


def _interpreter() -> list[str]:
    paths = [sys.executable, *_borrowed_packages()]
    for prefix in {_environment(), sys.base_prefix, sys.base_exec_prefix}:
        paths += _entries(prefix, _PREFIX_PARTS)
        if os.path.isdir(os.path.join(prefix, "conda-meta")):
            paths += _entries(prefix, _CONDA_PARTS)
    return [*paths, site.getusersitepackages()] if user_base() else paths


def is_git_record(path: str) -> bool:
    """Whether it is one of git's settings or logs, where the address of a remote can stand."""
    inner = "/" + path.partition(".git/")[2]
    return "/config" in inner or "/logs/" in inner or path.endswith(("/.gitconfig", "/.gitmodules"))


def is_credential(path: str) -> bool:
    """Whether it is named like credentials or an editor's copy of them, or is git's and has one."""
    if is_git_record(path) and os.path.isfile(path):
        import re  # The executor starts sooner without it.

        return bool(re.search(b"(?im)" + b"|".join(_GIT_SECRETS), read(path)))
    name = path.rpartition("/")[2].lower().lstrip("#").rstrip("#~")
    named = name in _CREDENTIALS or name.rpartition(".")[0] in _CREDENTIALS
    named = named or name.endswith(".env")  # as in prod.env
    return (named or name.startswith((".env.", ".env_", ".env-"))) and not is_environment(path)


def is_environment(folder: str) -> bool:
    """Whether it is a virtual or conda environment, which is often called `.env`."""
    return any(os.path.exists(f"{folder}/{name}") for name in ("pyvenv.cfg", "conda-meta"))


def carve(
    paths: Iterable[str], holes: Collection[str], split: Collection[str] = ()
) -> Iterator[str]:
    """The fewest paths that cover everything beneath `paths` except `holes`.

    The folders in `split` are covered entry by entry too, which leaves out what appears in them
    later. Wherever entries are listed, credentials are left out.
    """
    omitted = set(holes)
    divided = {above for each in (*holes, *split) for above in lineage(each)}
    queue = list(paths)
    while queue:
        part = queue.pop()
        if part not in divided:
            yield part
        elif part not in omitted:
            entries = (f"{part.rstrip('/')}/{name}" for name in listing(part))
            queue += (entry for entry in entries if not is_credential(entry))


class Grants:
    """A rule for each of some real paths; for any file, the nearest rule above it decides."""

    def __init__(self) -> None:
        self.rules: dict[str, str] = {}
        self.links: dict[str, str] = {}
        """The symbolic links on the way to granted paths, and their targets."""

    def copy(self) -> Grants:
        twin = Grants()
        twin.rules, twin.links = dict(self.rules), dict(self.links)
        return twin

    def add(self, paths: Iterable[str], rule: str) -> None:
        for path in paths:
            if os.path.exists(path):
                self.rules[self._follow(path)] = rule

    def hide(self, paths: Iterable[str]) -> None:
        self.rules.update((os.path.realpath(path), HIDE) for path in paths)

    def rule_for(self, path: str) -> str:
        while path and path not in self.rules:
            path = path.rpartition("/")[0]
        return self.rules.get(path or "/", HIDE)

    def changes(self) -> list[tuple[str, str]]:
        """The rules that differ from the one above them, parents first."""
        return [
            (path, rule)
            for path, rule in sorted(self.rules.items())
            if rule != self.rule_for(path.rpartition("/")[0])
        ]

    def readable(self) -> set[str]:
        """Where reading is granted. `carve` omits credentials, so a mounted one is listed too."""
        mounted = (p for p, rule in self.rules.items() if rule == READ and is_credential(p))
        return {*mounted, *(path for path, rule in self.changes() if rule == READ)}

    def parts(self, paths: Iterable[str], split: Collection[str] = ()) -> Iterator[str]:
        """The paths that cover `paths` but for what is hidden beneath them."""
        return carve(paths, self.holes(), split)

    def holes(self) -> list[str]:
        """What is hidden in a folder that is not."""
        hidden = (each for each, rule in self.rules.items() if rule == HIDE)
        return [each for each in hidden if self.rule_for(each.rpartition("/")[0]) != HIDE]

    def _follow(self, path: str) -> str:
        real = "/"
        for part in path.split("/"):
            real = os.path.normpath(os.path.join(real, part))
            if os.path.islink(real):
                target = self.links[real] = os.readlink(real)
                real = self._follow(os.path.join(os.path.dirname(real), target))
        return real


def common(readable: list[str], libraries: list[str], hidden: list[str], image: bool) -> Grants:
    """What every workspace gets. In an `image`, that is all of the image's own files."""
    grants = Grants()
    if image:
        system = list(carve(["/"], ["/dev", "/proc", "/tmp", "/var/tmp", *hidden]))
        grants.add((p for p in system if not os.path.islink(p)), READ)
        grants.links.update((p, os.readlink(p)) for p in system if os.path.islink(p))
    else:
        grants.add(_SYSTEM.split(), READ)
        for folder, patterns in _ENTRIES.items():
            grants.add(_entries(folder, patterns), READ)
        home = os.path.realpath(os.path.expanduser("~"))
        # Service accounts have homes such as /usr/sbin.
        grants.hide([] if home.endswith("bin") else [home])
        grants.add(_interpreter(), READ)
        for library in filter(os.path.isabs, libraries):
            real = os.path.realpath(library)
            if not within(home, real) and not any(within(real, path) for path in hidden):
                grants.add([library], READ)
    grants.add([*_entries("/dev", _DEVICES), *accelerators()], DEVICE)
    for path in readable:
        grants.add(carve([path], ["/dev", "/proc"]) if path == "/" else [path], READ)
    grants.hide(hidden)
    return grants
