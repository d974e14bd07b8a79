"""The `vllm` command, with async scheduling as on a GPU. The CPU platform would turn it off."""

from vllm.platforms.cpu import CpuPlatform

for_the_cpu = CpuPlatform.check_and_update_config


def as_on_a_gpu(config):
    executor = config.parallel_config.distributed_executor_backend
    for_the_cpu(config)
    config.scheduler_config.async_scheduling = True
    config.parallel_config.distributed_executor_backend = executor  # one process fewer to start


CpuPlatform.check_and_update_config = staticmethod(as_on_a_gpu)

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    main()
