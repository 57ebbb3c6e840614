"""Makes the CEL runtime a dependency wherever it has a wheel.

No environment marker tells musl from glibc, so the Python that builds kubesched decides that much.
"""

import platform
import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

CEL = (
    "cel-expr-python>=0.1.4; python_version < '3.15' and implementation_name == 'cpython' and ("
    "sys_platform == 'darwin' or platform_machine == 'AMD64' or "
    "sys_platform == 'linux' and (platform_machine == 'x86_64' or platform_machine == 'aarch64'))"
)


class CelDependency(BuildHookInterface):
    def initialize(self, version, build_data):
        name, release = platform.libc_ver()
        new_glibc = name == "glibc" and tuple(map(int, release.split(".")[:2])) >= (2, 27)
        # Nor has it wheels for a Python without the GIL.
        if (new_glibc or sys.platform != "linux") and "t" not in getattr(sys, "abiflags", ""):
            build_data["dependencies"].append(CEL)
