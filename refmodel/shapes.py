"""Where sliding windows fall."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array


class Slide(NamedTuple):
    """A window's movement along one axis of `size` elements."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        room = self.size + self.before + self.after - self.span
        if not self.ceil:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        # A window that would start after the last real element is dropped.
        return count - ((count - 1) * self.stride >= self.size + self.before)

    @property
    def past_end(self) -> int:
        """How far beyond the last real element the windows read: padding, then overhang."""
        return max((self.outputs - 1) * self.stride + self.span - self.before - self.size, 0)

    def same(self) -> "Slide":
        """Padded for ceil(size / stride) outputs, with the odd element last."""
        total = max((-(-self.size // self.stride) - 1) * self.stride + self.span - self.size, 0)
        return self._replace(before=total // 2, after=total - total // 2)

    def with_outputs(self, outputs: int) -> "Slide":
        """Padded or cut at its end, so that it has this many."""
        after = (outputs - 1) * self.stride + self.span - self.size - self.before
        return self._replace(after=after, ceil=False)

    def reads(self) -> Array:
        """The input index under each [output, tap]; outside 0..size-1 it is padding."""
        starts = np.arange(self.outputs) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation


@dataclass(frozen=True)
class Window:
    rows: Slide
    columns: Slide

    @classmethod
    def over(
        cls,
        size: tuple[int, int],
        kernel: tuple[int, int],
        stride: tuple[int, int] = (1, 1),
        dilation: tuple[int, int] = (1, 1),
        padding: tuple[int, int, int, int] | Literal["same"] = (0, 0, 0, 0),
        ceil: bool = False,
    ) -> Self:
        """`padding` is top, left, bottom, right."""
        slides = []
        for axis, name in enumerate(("rows", "columns")):
            slide = Slide(size[axis], kernel[axis], stride[axis], dilation[axis], ceil=ceil)
            if padding == "same":
                slide = slide.same()
            else:
                slide = slide._replace(before=padding[axis], after=padding[axis + 2])
            if slide.outputs < 1:
                raise InputError(
                    f"the kernel spans {slide.span} {name}, but the padded input has only "
                    f"{slide.size + slide.before + slide.after}; use a smaller kernel or pad more"
                )
            slides.append(slide)
        return cls(*slides)

    @property
    def kernel(self) -> tuple[int, int]:
        return self.rows.kernel, self.columns.kernel

    @property
    def stride(self) -> tuple[int, int]:
        return self.rows.stride, self.columns.stride

    @property
    def dilation(self) -> tuple[int, int]:
        return self.rows.dilation, self.columns.dilation

    @property
    def outputs(self) -> tuple[int, int]:
        return self.rows.outputs, self.columns.outputs

    @property
    def padding(self) -> tuple[int, int, int, int]:
        """As declared: top, left, bottom, right."""
        return self.rows.before, self.columns.before, self.rows.after, self.columns.after

    @property
    def border(self) -> tuple[int, int, int, int]:
        """As read, with any overhang: top, left, bottom, right."""
        return self.rows.before, self.columns.before, self.rows.past_end, self.columns.past_end
