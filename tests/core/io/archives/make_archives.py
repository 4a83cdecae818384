"""Writes the .npz files beside this script, which tests/core/io/npz.cpp reads."""

import io
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

HERE = Path(__file__).parent
ARRAYS = {
    "images": np.arange(24, dtype=np.uint8).reshape(2, 3, 4),
    "labels": np.array([7, -1], dtype=">i8"),
    "größe": np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
    "empty": np.zeros((0, 3)),
}


class Pipe(io.BytesIO):
    """Cannot seek, so sizes and checksums follow each member's data."""

    def seek(self, *_):
        raise OSError


def npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


np.savez(HERE / "stored.npz", **ARRAYS)
np.savez_compressed(HERE / "deflated.npz", **ARRAYS)
np.savez(HERE / "nothing.npz")
np.savez(HERE / "objects.npz", odd=np.array([[1], [2, 3]], dtype=object))
np.savez(HERE / "text.npz", odd=np.array(["one", "two"]))
np.savez(HERE / "records.npz", odd=np.zeros(2, dtype=[("x", "f4"), ("y", "i4")]))

# The records of an archive beyond 4 GiB, in a small one.
with mock.patch("zipfile.ZIP64_LIMIT", 10):
    np.savez_compressed(HERE / "zip64.npz", **ARRAYS)

pipe = Pipe()
np.savez_compressed(pipe, **ARRAYS)
(HERE / "streamed.npz").write_bytes(pipe.getvalue())

with zipfile.ZipFile(HERE / "repacked.npz", "w", zipfile.ZIP_DEFLATED) as archive:
    archive.comment = b"Packed again by an archiver."
    archive.writestr("README.txt", "Not an array.")
    archive.writestr("__MACOSX/", "")
    for name, array in ARRAYS.items():
        archive.writestr(f"{name}.npy", npy(array))
        archive.writestr(f"__MACOSX/._{name}.npy", "Attributes.")

with zipfile.ZipFile(HERE / "bzip2.npz", "w", zipfile.ZIP_BZIP2) as archive:
    archive.writestr("odd.npy", npy(ARRAYS["labels"]))

with zipfile.ZipFile(HERE / "twice.npz", "w") as archive, warnings.catch_warnings(action="ignore"):
    for _ in range(2):
        archive.writestr("odd.npy", npy(ARRAYS["labels"]))
