"""Mirror images of a slice that lie under the same mask."""

from napari_scndb.physics.arrays import Images, library_of

Axes = tuple[int, ...]
MIRRORS: tuple[Axes, ...] = ((), (-2, -1), (-2,), (-1,))


def mirror_axes(turn: int, mirrors: tuple[Axes, ...] = MIRRORS) -> Axes:
    """Steps and samples take the mirrors in turn, so that their errors differ and partly cancel."""
    return mirrors[turn % len(mirrors)]


def conjugates(axes: Axes) -> bool:
    """Mirroring columns mirrors k-space too; the conjugate puts it back under the same mask."""
    return -1 in axes


def mirrored(images: Images, axes: Axes) -> Images:
    """Real or complex ``[..., row, column]``. A second call undoes the first."""
    if not axes:
        return images
    return library_of(images).flip(images.conj() if conjugates(axes) else images, axes)
