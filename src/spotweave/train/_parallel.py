"""Data-parallel training on the devices of one machine."""

import multiprocessing
import os
import socket
from pathlib import Path

import torch
from lightning.pytorch.strategies import DDPStrategy


class LocalDataParallel(DDPStrategy):
    """Lightning's data parallelism, with processes that meet through a file and talk over loopback.

    Processes are forked where the system can, so a notebook works and a script is not run again.
    """

    def __init__(self, folder: str) -> None:
        can_fork = "fork" in multiprocessing.get_all_start_methods()
        # Buffers hold the data, which every process already has.
        super().__init__(start_method="fork" if can_fork else "spawn", broadcast_buffers=False)
        self._meeting_point = (Path(folder) / "processes").as_uri()

    def setup_distributed(self) -> None:
        """Join the other processes."""
        # OpenMP's threads do not survive a fork, and waiting for them would hang.
        torch.set_num_threads(1)
        for name in {"lo", "lo0"} & {name for _, name in socket.if_nameindex()}:
            os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = name
        self.set_world_ranks()
        torch.distributed.init_process_group(
            self._get_process_group_backend(), self._meeting_point, rank=self.global_rank, world_size=self.world_size
        )
        super().setup_distributed()
