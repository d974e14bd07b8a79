"""SGLang's server, from its CUDA wheel beside torch for the CPU. No arithmetic is replaced."""

import sys
import types

import torch

# torchvision's compiled part does not load, and its import wants these to exist.
for name in "nms", "qnms":
    torch.library.define(
        f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
    )


class Absent(types.ModuleType):
    """Any name can be imported, and calling one is an error. So a test that passes has used none."""

    __path__ = ()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def kernel(*arguments, **options):
            raise NotImplementedError(f"{self.__name__}.{name} is a compiled kernel.")

        return kernel


for name in "sgl_kernel", "sgl_kernel.mamba", "sgl_kernel.kvcacheio":
    sys.modules[name] = Absent(name)

if __name__ == "__main__":  # the processes that it spawns run all but this
    from sglang.cli.main import main

    main()
