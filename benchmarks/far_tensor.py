"""A CPU tensor that passes for one on a device, and counts what is brought from it to the host."""

import torch


class Far(torch.Tensor):
    """`tensor.as_subclass(Far)`. All that is computed from it is `Far` too, and only `cpu()` can read it."""

    transfers: list[int] = []  # noqa: RUF012 - the number of values in each
    is_cpu = False

    def cpu(self):
        Far.transfers.append(self.numel())
        return self.as_subclass(torch.Tensor).clone()

    def _unreadable(self, *arguments, **options):
        raise TypeError("This would be a transfer that is not counted.")

    numpy = tolist = item = __array__ = __bool__ = __int__ = __float__ = __index__ = _unreadable
