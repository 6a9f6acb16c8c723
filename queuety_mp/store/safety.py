"""Whether a directory is fit to hold runs."""

import functools
import os
import re
import shlex
import stat

from queuety_mp.errors import StoreError

MOUNTS = "/proc/self/mounts"
_NETWORK_FILESYSTEMS = re.compile(
    r"nfs4?|cifs|smb3|smbfs|lustre|gpfs|beegfs|ceph|afs|panfs|wekafs"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|s3fs|gcsfuse|rclone|juicefs)"
)


def require_private(path: str) -> None:
    """A run holds code, so whoever can write the store can run anything as its user."""
    found = os.stat(path)
    if not stat.S_ISDIR(found.st_mode):
        raise StoreError(f"the store {path} is not a directory")
    if found.st_uid != os.geteuid():
        raise StoreError(
            f"{path} belongs to another user, and a store holds code that would run as you. "
            "Choose another with store= or QUEUETY_MP_STORE."
        )
    if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise StoreError(
            f"other users can write to {path}, and a store holds code that would run as you. "
            f"Choose another, or if you trust what it holds: chmod go-w {shlex.quote(path)}"
        )


@functools.lru_cache(maxsize=32)
def require_local(path: str) -> None:
    """One owner at a time rests on locks and caches that network filesystems may not share."""
    kind = _filesystem(os.path.realpath(path))
    if _NETWORK_FILESYSTEMS.fullmatch(kind):
        raise StoreError(
            f"{path} is on a network filesystem ({kind}), where a store is not safe. Put it on "
            f"a local disk, for example: export QUEUETY_MP_STORE=/var/tmp/queuety-{os.geteuid()}"
        )


def _filesystem(path: str) -> str:
    holders = [m for m in _mounts() if f"{path}/".startswith(m[0].rstrip("/") + "/")]
    return max(reversed(holders), key=lambda mount: len(mount[0]), default=("", ""))[1]


def _mounts() -> list[tuple[str, str]]:
    if not os.path.exists(MOUNTS):
        import psutil

        return [(part.mountpoint, part.fstype) for part in psutil.disk_partitions(all=True)]
    # Every script pays for this check, and the file is quicker to read than psutil is to import.
    with open(MOUNTS, errors="surrogateescape") as file:
        return [(fields[1].replace("\\040", " "), fields[2]) for fields in map(str.split, file)]
