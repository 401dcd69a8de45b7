"""Triton's compiler for an H100, on a machine that has none."""


def compile_launches():
    """From now on a launch goes only as far as a binary, which joins the list that this gives."""
    import triton

    class Driver:
        get_current_device = get_current_stream = staticmethod(lambda *_: 0)

        def get_current_target(self):
            return triton.backends.compiler.GPUTarget("cuda", 90, 32)

    triton.runtime.driver.set_active(Driver())
    launch, binaries = triton.JITFunction.run, []
    triton.JITFunction.run = lambda *arguments, **options: binaries.append(
        launch(*arguments, **options | {"warmup": True})
    )
    return binaries
