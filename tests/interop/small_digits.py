"""So few and so small digits that an epoch takes no time."""

from idx_files import read_idx, write_idx


def write_small_digits(sample_dir, folder, first=0, count=40, stride=4):
    for path in sample_dir.glob("*.gz"):
        array = read_idx(path)[first : first + count]
        write_idx(folder / path.stem, array[:, ::stride, ::stride] if array.ndim == 3 else array)
