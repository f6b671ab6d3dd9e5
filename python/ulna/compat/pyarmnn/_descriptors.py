"""Layer descriptors, with Arm NN's fields and defaults. They have slots, so a misspelt field is an error."""

# ruff: noqa: N802, N803, N815  (the names are Arm NN's)

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ulna.compat._errors import CompatRuntimeError
from ulna.compat.pyarmnn._constants import (
    DataLayout_NCDHW,
    DataLayout_NCHW,
    DataLayout_NDHWC,
    DataLayout_NHWC,
    PaddingMethod_Exclude,
    ResizeMethod_NearestNeighbor,
)
from ulna.compat.pyarmnn._tensors import ConstTensor, TensorShape

__all__ = [
    "ActivationDescriptor",
    "ArgMinMaxDescriptor",
    "BatchNormalizationDescriptor",
    "BatchToSpaceNdDescriptor",
    "ChannelShuffleDescriptor",
    "ComparisonDescriptor",
    "ConcatDescriptor",
    "Convolution2dDescriptor",
    "Convolution3dDescriptor",
    "CreateDescriptorForConcatenation",
    "DepthToSpaceDescriptor",
    "DepthwiseConvolution2dDescriptor",
    "DetectionPostProcessDescriptor",
    "ElementwiseUnaryDescriptor",
    "FillDescriptor",
    "FullyConnectedDescriptor",
    "GatherDescriptor",
    "InstanceNormalizationDescriptor",
    "L2NormalizationDescriptor",
    "LogicalBinaryDescriptor",
    "LstmDescriptor",
    "LstmInputParams",
    "MeanDescriptor",
    "NormalizationDescriptor",
    "PadDescriptor",
    "PermutationVector",
    "PermuteDescriptor",
    "Pooling2dDescriptor",
    "Pooling3dDescriptor",
    "ReduceDescriptor",
    "ReshapeDescriptor",
    "ResizeDescriptor",
    "SliceDescriptor",
    "SoftmaxDescriptor",
    "SpaceToBatchNdDescriptor",
    "SpaceToDepthDescriptor",
    "SplitterDescriptor",
    "StackDescriptor",
    "StridedSliceDescriptor",
    "TransposeConvolution2dDescriptor",
    "TransposeDescriptor",
]

Pairs = Sequence[tuple[int, int]]


class PermutationVector:
    def __init__(self, dimMappings: Sequence[int] = ()) -> None:
        self._mappings = [*dimMappings]
        if sorted(self._mappings) != [*range(len(self._mappings))]:
            raise CompatRuntimeError(f"expected a permutation, found {self._mappings}")

    def GetSize(self) -> int:
        return len(self._mappings)

    def IsInverse(self, other: "PermutationVector") -> bool:
        return self.GetSize() == other.GetSize() and all(other[to] == axis for axis, to in enumerate(self))

    def __getitem__(self, index: int) -> int:
        return self._mappings[index]

    def __iter__(self) -> Iterator[int]:
        return iter(self._mappings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PermutationVector) and self._mappings == other._mappings


class ConcatDescriptor:
    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        self._origins = [[0] * numDimensions for _ in range(numViews)]
        self._rank, self._axis = numDimensions if numViews else 0, 1

    def GetNumViews(self) -> int:
        return len(self._origins)

    def GetNumDimensions(self) -> int:
        return self._rank

    def GetViewOrigin(self, idx: int) -> list[int]:
        return [*self._origins[idx]]

    def SetViewOriginCoord(self, view: int, coord: int, value: int) -> None:
        self._origins[view][coord] = value

    def GetConcatAxis(self) -> int:
        return self._axis

    def SetConcatAxis(self, concatAxis: int) -> None:
        self._axis = concatAxis


class SplitterDescriptor(ConcatDescriptor):
    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        super().__init__(numViews, numDimensions)
        self._sizes = [[0] * numDimensions for _ in range(numViews)]

    def GetViewSizes(self, idx: int) -> list[int]:
        return [*self._sizes[idx]]

    def SetViewSize(self, view: int, coord: int, value: int) -> None:
        self._sizes[view][coord] = value

    def GetOrigins(self) -> ConcatDescriptor:
        return self


def CreateDescriptorForConcatenation(shapes: Sequence[TensorShape], concatenationDimension: int) -> ConcatDescriptor:
    if not shapes or not all(0 <= concatenationDimension < len(shape) for shape in shapes):
        raise CompatRuntimeError(f"expected shapes that have a dimension {concatenationDimension}")
    descriptor, start = ConcatDescriptor(len(shapes), len(shapes[0])), 0
    descriptor.SetConcatAxis(concatenationDimension)
    for view, shape in enumerate(shapes):
        descriptor.SetViewOriginCoord(view, concatenationDimension, start)
        start += shape[concatenationDimension]
    return descriptor


@dataclass(slots=True)
class ActivationDescriptor:
    m_Function: int = 0
    m_A: float = 0.0
    m_B: float = 0.0


@dataclass(slots=True)
class ArgMinMaxDescriptor:
    m_Function: int = 0
    m_Axis: int = -1


@dataclass(slots=True)
class BatchNormalizationDescriptor:
    m_Eps: float = 1e-4
    m_DataLayout: int = DataLayout_NCHW


@dataclass(slots=True)
class BatchToSpaceNdDescriptor:
    m_BlockShape: Sequence[int] = (1, 1)
    m_Crops: Pairs = ((0, 0), (0, 0))
    m_DataLayout: int = DataLayout_NCHW


@dataclass(slots=True)
class SpaceToBatchNdDescriptor:
    m_BlockShape: Sequence[int] = (1, 1)
    m_PadList: Pairs = ((0, 0), (0, 0))
    m_DataLayout: int = DataLayout_NCHW


@dataclass(slots=True)
class ChannelShuffleDescriptor:
    m_NumGroups: int = 0
    m_Axis: int = 0


@dataclass(slots=True)
class ComparisonDescriptor:
    m_Operation: int = 0


@dataclass(slots=True)
class ElementwiseUnaryDescriptor:
    m_Operation: int = 0


@dataclass(slots=True)
class LogicalBinaryDescriptor:
    m_Operation: int = 0


@dataclass(slots=True)
class _Window:
    m_PadLeft: int = 0
    m_PadRight: int = 0
    m_PadTop: int = 0
    m_PadBottom: int = 0
    m_StrideX: int = 1
    m_StrideY: int = 1
    m_DataLayout: int = DataLayout_NCHW


@dataclass(slots=True)
class Convolution2dDescriptor(_Window):
    m_DilationX: int = 1
    m_DilationY: int = 1
    m_BiasEnabled: bool = False


@dataclass(slots=True)
class DepthwiseConvolution2dDescriptor(Convolution2dDescriptor):
    pass


@dataclass(slots=True)
class Convolution3dDescriptor(Convolution2dDescriptor):
    m_PadFront: int = 0
    m_PadBack: int = 0
    m_StrideZ: int = 1
    m_DilationZ: int = 1
    m_DataLayout: int = DataLayout_NDHWC


@dataclass(slots=True)
class TransposeConvolution2dDescriptor(_Window):
    m_BiasEnabled: bool = False
    m_OutputShapeEnabled: bool = False
    m_OutputShape: Sequence[int] = ()


@dataclass(slots=True)
class Pooling2dDescriptor(_Window):
    m_PoolType: int = 0
    m_PoolWidth: int = 0
    m_PoolHeight: int = 0
    m_OutputShapeRounding: int = 0
    m_PaddingMethod: int = PaddingMethod_Exclude


@dataclass(slots=True)
class Pooling3dDescriptor(Pooling2dDescriptor):
    m_PadFront: int = 0
    m_PadBack: int = 0
    m_StrideZ: int = 1
    m_PoolDepth: int = 0
    m_DataLayout: int = DataLayout_NCDHW


@dataclass(slots=True)
class SpaceToDepthDescriptor:
    m_BlockSize: int = 1
    m_DataLayout: int = DataLayout_NHWC


@dataclass(slots=True)
class DepthToSpaceDescriptor(SpaceToDepthDescriptor):
    pass


@dataclass(slots=True)
class DetectionPostProcessDescriptor:
    m_MaxDetections: int = 0
    m_MaxClassesPerDetection: int = 1
    m_DetectionsPerClass: int = 1
    m_NmsScoreThreshold: float = 0.0
    m_NmsIouThreshold: float = 0.0
    m_NumClasses: int = 0
    m_UseRegularNms: bool = False
    m_ScaleX: float = 0.0
    m_ScaleY: float = 0.0
    m_ScaleW: float = 0.0
    m_ScaleH: float = 0.0


@dataclass(slots=True)
class FillDescriptor:
    m_Value: float = 0.0


@dataclass(slots=True)
class FullyConnectedDescriptor:
    m_BiasEnabled: bool = False
    m_TransposeWeightMatrix: bool = False
    m_ConstantWeights: bool = True


@dataclass(slots=True)
class GatherDescriptor:
    m_Axis: int = 0


@dataclass(slots=True)
class InstanceNormalizationDescriptor:
    m_Gamma: float = 1.0
    m_Beta: float = 0.0
    m_Eps: float = 1e-12
    m_DataLayout: int = DataLayout_NCHW


@dataclass(slots=True)
class L2NormalizationDescriptor:
    m_Eps: float = 1e-12
    m_DataLayout: int = DataLayout_NCHW


@dataclass(slots=True)
class LstmDescriptor:
    m_ActivationFunc: int = 1
    m_ClippingThresCell: float = 0.0
    m_ClippingThresProj: float = 0.0
    m_CifgEnabled: bool = True
    m_PeepholeEnabled: bool = False
    m_ProjectionEnabled: bool = False
    m_LayerNormEnabled: bool = False


@dataclass(slots=True)
class MeanDescriptor:
    m_Axis: Sequence[int] = ()
    m_KeepDims: bool = False


@dataclass(slots=True)
class NormalizationDescriptor:
    m_NormChannelType: int = 0
    m_NormMethodType: int = 0
    m_NormSize: int = 0
    m_Alpha: float = 0.0
    m_Beta: float = 0.0
    m_K: float = 0.0
    m_DataLayout: int = DataLayout_NCHW


@dataclass(slots=True)
class PadDescriptor:
    m_PadList: Pairs = ()
    m_PadValue: float = 0.0
    m_PaddingMode: int = 0


@dataclass(slots=True)
class PermuteDescriptor:
    m_DimMappings: PermutationVector = field(default_factory=PermutationVector)


@dataclass(slots=True)
class TransposeDescriptor(PermuteDescriptor):
    pass


@dataclass(slots=True)
class ReduceDescriptor:
    m_KeepDims: bool = False
    m_vAxis: Sequence[int] = ()
    m_ReduceOperation: int = 0


@dataclass(slots=True)
class ReshapeDescriptor:
    m_TargetShape: TensorShape = field(default_factory=TensorShape)


@dataclass(slots=True)
class ResizeDescriptor:
    m_TargetWidth: int = 0
    m_TargetHeight: int = 0
    m_Method: int = ResizeMethod_NearestNeighbor
    m_DataLayout: int = DataLayout_NCHW
    m_AlignCorners: bool = False
    m_HalfPixelCenters: bool = False


@dataclass(slots=True)
class SliceDescriptor:
    m_Begin: Sequence[int] = ()
    m_Size: Sequence[int] = ()


@dataclass(slots=True)
class SoftmaxDescriptor:
    m_Beta: float = 1.0
    m_Axis: int = -1


@dataclass(slots=True)
class StackDescriptor:
    m_Axis: int = 0
    m_NumInputs: int = 0
    m_InputShape: TensorShape = field(default_factory=TensorShape)


@dataclass(slots=True)
class StridedSliceDescriptor:
    m_Begin: Sequence[int] = ()
    m_End: Sequence[int] = ()
    m_Stride: Sequence[int] = ()
    m_BeginMask: int = 0
    m_EndMask: int = 0
    m_ShrinkAxisMask: int = 0
    m_EllipsisMask: int = 0
    m_NewAxisMask: int = 0
    m_DataLayout: int = DataLayout_NCHW


@dataclass(slots=True)
class LstmInputParams:
    m_InputToInputWeights: ConstTensor | None = None
    m_InputToForgetWeights: ConstTensor | None = None
    m_InputToCellWeights: ConstTensor | None = None
    m_InputToOutputWeights: ConstTensor | None = None
    m_RecurrentToInputWeights: ConstTensor | None = None
    m_RecurrentToForgetWeights: ConstTensor | None = None
    m_RecurrentToCellWeights: ConstTensor | None = None
    m_RecurrentToOutputWeights: ConstTensor | None = None
    m_CellToInputWeights: ConstTensor | None = None
    m_CellToForgetWeights: ConstTensor | None = None
    m_CellToOutputWeights: ConstTensor | None = None
    m_InputGateBias: ConstTensor | None = None
    m_ForgetGateBias: ConstTensor | None = None
    m_CellBias: ConstTensor | None = None
    m_OutputGateBias: ConstTensor | None = None
    m_ProjectionWeights: ConstTensor | None = None
    m_ProjectionBias: ConstTensor | None = None
    m_InputLayerNormWeights: ConstTensor | None = None
    m_ForgetLayerNormWeights: ConstTensor | None = None
    m_CellLayerNormWeights: ConstTensor | None = None
    m_OutputLayerNormWeights: ConstTensor | None = None
