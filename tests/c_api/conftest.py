from support.simulated_gpu import on_gpu, simulated_driver  # noqa: F401
