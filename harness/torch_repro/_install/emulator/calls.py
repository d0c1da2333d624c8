"""The calls that take one line of C to emulate. Any call that is neither here nor in a C file
ends the run, since an output that was left unwritten would pass for a bug in torch.

In a line, $N is the call's Nth argument, as NVIDIA's headers declare it, and is a pointer.
"""

import re

_NOTHING = ""
_KERNEL = "skip_kernel();"
_HANDLE = "*(void **)$1 = new_handle();"


def _integer(argument: int, value: int) -> str:
    return f"*(int *)${argument} = {value};"


def _sizes(*arguments: int) -> str:
    """Any size will do for a workspace that no kernel uses, but torch may refuse an empty one."""
    return " ".join(f"*(size_t *)${argument} = 16;" for argument in arguments)


_RUNTIME = {
    r"__cuda(Register(FatBinaryEnd|Function|Texture|Var)|UnregisterFatBinary|InitModule)": _NOTHING,
    r"cuda(Stream|Event|Graph|GraphExec)Destroy": _NOTHING,
    r"cudaEventRecord(WithFlags)?|cudaStreamWaitEvent": _NOTHING,
    r"cudaFuncSet(Attribute|CacheConfig)|cudaProfiler(Start|Stop)": _NOTHING,
    r"cudaThreadExchangeStreamCaptureMode|nvtx(Mark|Range)\w+": _NOTHING,
    r"cuda(Stream|Event)Create(WithFlags|WithPriority)?|cudaGraphInstantiate(WithFlags)?": _HANDLE,
    r"__cudaGetKernel": _HANDLE,
    r"cuLogsRegisterCallback": "if ($3) *(void **)$3 = new_handle();",
    r"cuLogsUnregisterCallback": _NOTHING,
    r"cudaGraphLaunch": _KERNEL,
    r"cu(da)?OccupancyMaxActiveBlocksPerMultiprocessor(WithFlags)?": _integer(1, 2),
}
_COMPILER = {
    r"nvrtcCreateProgram|cuModule(LoadData|LoadDataEx|GetFunction)": _HANDLE,
    r"nvrtc(Compile|Destroy)Program|cuModuleUnload|cuFuncSetAttribute": _NOTHING,
    r"nvrtcAddNameExpression": _NOTHING,
    r"nvrtcGetLoweredName": '*(const char **)$3 = "kernel";',
    r"nvrtcGet(PTX|CUBIN|ProgramLog)Size": _sizes(2),
    r"nvrtcGet(PTX|CUBIN|ProgramLog)": "memset($2, 0, 16);",
}
_BLAS = {
    r"cublasCreate_v2|cublasLt(MatmulDesc|MatmulPreference|MatrixLayout)Create": _HANDLE,
    r"cublas(Destroy_v2|Set(Stream|PointerMode|Workspace)_v2|SetMathMode)": _NOTHING,
    r"cublasLt(MatmulDesc|MatmulPreference|MatrixLayout)(SetAttribute|Destroy)": _NOTHING,
    r"cublasGet(MathMode|PointerMode_v2)": _integer(2, 0),
    r"cublasLtMatmulAlgoGetHeuristic": f"memset($9, 0, 96); {_integer(10, 1)}",
    r"cublas[SDCZH]?([Gg]emm|gemv|ger[uc]?|geam|trsm|getrf|getri)(Strided)?(Batched)?(Ex|_v2)?": (
        _KERNEL
    ),
    r"cublas[SDCZ](syrk|herk|trmm|trsv)_v2": _KERNEL,
    # torch has these write their result to the device.
    r"cublas([SDCZ]dot[uc]?_v2|DotEx)|cublasLtMatmul": _KERNEL,
    r"cublas[SDCZ]geqrfBatched": _KERNEL + _integer(7, 0),
    r"cublas[SDCZ](getrs|gels)Batched": _KERNEL + _integer(10, 0),
}
_CUDNN_OBJECTS = "(Activation|CTCLoss|Convolution|Dropout|Pooling|RNNData|SpatialTransformer)"
_CONVOLUTION = "Convolution(Forward|BackwardData|BackwardFilter)"
_CUDNN = {
    rf"cudnnCreate|cudnnCreate{_CUDNN_OBJECTS}Descriptor": _HANDLE,
    r"cudnnGetStream": "*(void **)$2 = NULL;",
    r"cudnnBackendCreateDescriptor": "*(void **)$2 = new_handle();",
    rf"cudnnDestroy|cudnn(Set|Destroy|Restore){_CUDNN_OBJECTS}(Nd)?Descriptor(Ex|_v9)?": _NOTHING,
    r"cudnnSet(Stream|FilterNdDescriptor|Convolution(GroupCount|MathType))": _NOTHING,
    r"cudnnSetRNNMatrixMathType|cudnnBackend(SetAttribute|Finalize|DestroyDescriptor)": _NOTHING,
    rf"cudnn({_CONVOLUTION}|ConvolutionBackwardBias|ConvolutionBiasActivationForward)": _KERNEL,
    r"cudnn(BatchNormalization|RNN|SpatialTf\w+)(Forward|Backward)\w*": _KERNEL,
    r"cudnn(AddTensor|BackendExecute|CTCLoss|CTCLoss_v8)": _KERNEL,
    rf"cudnnGet{_CONVOLUTION}Algorithm_v7": "one_algorithm($7, $8);",
    rf"cudnnFind{_CONVOLUTION}AlgorithmEx": "one_algorithm($10, $11);",
    rf"cudnnGet{_CONVOLUTION}WorkspaceSize": _sizes(7),
    r"cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize": _sizes(9),
    r"cudnnGetBatchNormalizationBackwardExWorkspaceSize": _sizes(11),
    r"cudnnGetBatchNormalizationTrainingExReserveSpaceSize": _sizes(6),
    r"cudnnGetCTCLossWorkspaceSize": _sizes(9),
    r"cudnnGetCTCLossWorkspaceSize_v8": _sizes(6),
    r"cudnnGetRNN(Workspace|TrainingReserve)Size": _sizes(5),
    r"cudnnGetRNNTempSpaceSizes": f"{_sizes(5)} if ($6) {_sizes(6)}",
    r"cudnnDropoutGetStatesSize": _sizes(2),
}
_FFT = {
    r"cufftCreate": _integer(1, 1),
    r"cufft(Destroy|SetAutoAllocation|SetStream|SetWorkArea)": _NOTHING,
    r"cufftXtMakePlanMany": _sizes(13),
    r"cufftXtExec": _KERNEL,
}
_SOLVER = {
    r"cusolverDnCreate(Params|GesvdjInfo|SyevjInfo)?": _HANDLE,
    r"cusolverDn(SetStream|Destroy(Params|GesvdjInfo|SyevjInfo)?|X(gesvdj|syevj)Set\w+)": _NOTHING,
    r"cusolverDn[SDCZX](ge(qrf|svdj?|tr[fs])|(or|un)[gm]qr)(Batched)?": _KERNEL,
    r"cusolverDn[SDCZX]((po|sy)tr[fs]|(sy|he)ev[dj]?)(Batched)?": _KERNEL,
    r"cusolverDn[SDCZ]gesvd_bufferSize": _integer(4, 1),
    r"cusolverDn[SDCZ]sytrf_bufferSize": _integer(5, 1),
    r"cusolverDn[SDCZ](geqrf|getrf|potrf)_bufferSize": _integer(6, 1),
    r"cusolverDn[SDCZ]((or|un)gqr|(sy|he)ev(d|j|jBatched))_bufferSize": _integer(8, 1),
    r"cusolverDn[SDCZ]((or|un)mqr|gesvdjBatched)_bufferSize": _integer(12, 1),
    r"cusolverDn[SDCZ]gesvdj_bufferSize": _integer(13, 1),
    r"cusolverDnXgeev": _KERNEL,
    r"cusolverDnXgeev_bufferSize": _sizes(18, 19),
    r"cusolverDnXpotrf_bufferSize": _sizes(9, 10),
    r"cusolverDnXgeqrf_bufferSize": _sizes(11, 12),
    r"cusolverDnX(syevd|syevBatched|sytrs)_bufferSize": _sizes(12, 13),
}
_SPARSE = {
    r"cusparseCreate(Coo|Csr|DnMat|DnVec)?": _HANDLE,
    r"cusparse(SetStream|Destroy(SpMat|DnMat|DnVec)?|(Csr|DnMat)SetStridedBatch)": _NOTHING,
    r"cusparse(SpMM|SpMV|Xcoo2csr|Xcsr2coo)": _KERNEL,
    r"cusparseSpMV_bufferSize": _sizes(10),
    r"cusparseSpMM_bufferSize": _sizes(11),
}
CALLS = _RUNTIME | _COMPILER | _BLAS | _CUDNN | _FFT | _SOLVER | _SPARSE
"""By a pattern for the whole name."""

PREAMBLE = '#include "emulator.h"\nint one_algorithm(void *count, void *results);\n'


def definition(name: str) -> str:
    """The C function of that name."""
    lines = (line for pattern, line in CALLS.items() if re.fullmatch(pattern, name))
    line = next(lines, f'not_emulated("{name}");')
    count = max(map(int, re.findall(r"\$(\d+)", line)), default=0)
    parameters = ", ".join(f"void *a{number}" for number in range(1, count + 1)) or "void"
    return f"int {name}({parameters}) {{ {line.replace('$', 'a')} return SUCCESS; }}\n"
