"""PyArmNN: `import ulna.compat.pyarmnn as ann`. Its names are flat, so this package re-exports its parts."""

# ruff: noqa: N802  (the names are Arm NN's)

from ulna.compat.pyarmnn._constants import *  # noqa: F403
from ulna.compat.pyarmnn._descriptors import *  # noqa: F403
from ulna.compat.pyarmnn._graph import IConnectableLayer as IConnectableLayer
from ulna.compat.pyarmnn._graph import IInputSlot as IInputSlot
from ulna.compat.pyarmnn._graph import IOutputSlot as IOutputSlot
from ulna.compat.pyarmnn._network import INetwork as INetwork
from ulna.compat.pyarmnn._parsers import *  # noqa: F403
from ulna.compat.pyarmnn._runtime import *  # noqa: F403
from ulna.compat.pyarmnn._tensors import *  # noqa: F403

#: The version of Arm NN's interface that programs are tested against.
ARMNN_VERSION = __version__ = __arm_ml_version__ = "22.0.0"


def GetVersion() -> str:
    return ARMNN_VERSION


def GetMajorVersion() -> str:
    return ARMNN_VERSION.split(".")[0]


def GetMinorVersion() -> str:
    return ARMNN_VERSION.split(".")[1]
