"""Confined execution of shell commands and Python cells that outlives a killed driver.

A `Sandbox` has one of the `backends` start an executor, and sends it commands. The executor, and
all else in `guest`, runs on the user's interpreter or inside their image.
"""

from igym.sandbox.backends import diagnose, resolve
from igym.sandbox.backends.base import Protection
from igym.sandbox.config import SandboxConfig
from igym.sandbox.endpoint import EndpointOptions, RelayedRequest
from igym.sandbox.guest.executor.jobs import STRANDED
from igym.sandbox.mount_scan import MountScan
from igym.sandbox.outcome import Outcome
from igym.sandbox.sandbox import Sandbox
from igym.sandbox.scripts import opening_imports
from igym.sandbox.workspace import WorkspacePaths

Area = WorkspacePaths
"""Its name in the manual of 0.1.0."""

__all__ = [
    "STRANDED",
    "Area",
    "EndpointOptions",
    "MountScan",
    "Outcome",
    "Protection",
    "RelayedRequest",
    "Sandbox",
    "SandboxConfig",
    "WorkspacePaths",
    "diagnose",
    "opening_imports",
    "resolve",
]
