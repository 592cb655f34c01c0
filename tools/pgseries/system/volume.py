"""Scratch ext4 volumes on loop devices: one like a cloud disk, and one whose power can be cut.

They need root, and touch only an image file in a folder of their own.
"""

import fcntl
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pgseries.system import account, deadline, packages, shell
from pgseries.system.ui import Failure, console, step

SIZE = 12 * 2**30
IOPS = 3000
BYTES_PER_SECOND = 250 * 2**20
THROTTLE = f"limited to {IOPS} IOPS and {BYTES_PER_SECOND // 2**20} MB/s"

# From the kernel's linux/ext4.h
EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_LOGFLUSH = 1
EXT4_GOING_FLAGS_NOLOGFLUSH = 2


@dataclass(frozen=True)
class Volume:
    device: Path
    path: Path

    def beside(self, folder: Path) -> Path:
        """The twin of one of the volume's folders, on the storage that holds the image."""
        return self.path.with_name("beside") / folder.relative_to(self.path)

    def mount(self) -> None:
        shell.output(["mount", self.device, self.path], timeout=shell.QUICK)

    @contextmanager
    def read_ahead(self, kilobytes: int) -> Iterator[None]:
        """A loop device keeps this setting for its next user, so it is put back."""
        setting = Path("/sys/block", self.device.name, "queue/read_ahead_kb")
        before = setting.read_text()
        try:
            setting.write_text(str(kilobytes))
            yield
        finally:
            setting.write_text(before)

    def unmount(self) -> None:
        def is_gone() -> bool:
            return not self.path.is_mount() or shell.succeeds(["umount", self.path])

        try:  # a process that was just killed can hold files for a moment
            deadline.until(is_gone, f"{self.path} to be free", 10, every=0.1)
        except Failure:
            shell.output(["umount", "--lazy", self.path], timeout=shell.QUICK)

    def cut_power(self, journal: bool = False) -> None:
        """Discard all that has not reached the device, and mount what is left.

        With `journal`, the cut comes just after a commit of the filesystem's journal: unlinks and
        truncations last, though earlier writes to other files are lost.
        """
        how = EXT4_GOING_FLAGS_LOGFLUSH if journal else EXT4_GOING_FLAGS_NOLOGFLUSH
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # The shutdown hits whichever filesystem holds the path, even the user's own.
            if os.fstat(descriptor).st_dev != self.device.stat().st_rdev:
                raise Failure(f"{self.path} is not on {self.device}, so its power is not cut.")
            fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", how))
        finally:
            os.close(descriptor)
        self.unmount()
        self.mount()
        try:
            os.utime(self.path)
        except OSError as error:
            raise Failure(
                f"{self.device} is still shut down, since a mount namespace that was made during "
                "the run, such as a container's, holds it. End that, and run the command again."
            ) from error


def require(option: str, parent: Path, throttled: bool) -> None:
    if not account.IS_ROOT:
        raise Failure(f"{option} mounts a scratch volume, which needs root.")
    # Inside the volume, a full disk would look like a failing one.
    if shutil.disk_usage(parent).free < SIZE:
        raise Failure(f"{option} needs {SIZE // 2**30} GB in {parent}. Free some, or use --dir.")
    packages.require(packages.VOLUME | (packages.THROTTLE if throttled else {}))


def take_down(*command: str | Path) -> None:
    """A failure is shown, but must not hide the error that ended the run."""
    try:
        shell.output(command, timeout=shell.QUICK)
    except Failure as error:
        console.print(str(error))


def serve_throttled(image: Path, stack: ExitStack) -> Path:
    """Pass the image through QEMU's throttle, and return it as a file again."""

    def serve(product: Path, *command: str) -> None:
        log = image.with_name(f"{command[0]}.log")
        file = stack.enter_context(log.open("w"))
        process = stack.enter_context(
            shell.spawn(command, cwd=image.parent, stdout=file, stderr=file)
        )
        what = f"{command[0]} to start"
        deadline.until(lambda: product.exists() or process.poll() is not None, what, shell.QUICK)
        if not product.exists():
            raise shell.failure(command[0], log.read_text())

    serve(
        image.with_name("pid"),
        "qemu-storage-daemon",
        "--pidfile=pid",
        f"--object=throttle-group,id=g,x-iops-total={IOPS},x-bps-total={BYTES_PER_SECOND}",
        f"--blockdev=driver=file,node-name=f,filename={image.name}",
        "--blockdev=driver=throttle,node-name=t,throttle-group=g,file=f",
        "--nbd-server=addr.type=unix,addr.path=socket",
        "--export=type=nbd,id=e,node-name=t,name=,writable=on",
    )
    fuse = image.with_name("fuse")
    fuse.mkdir()
    serve(fuse / "disk", "nbdfuse", "-C", "1", "fuse/disk", "--unix", "socket")
    stack.callback(take_down, "umount", fuse)
    return fuse / "disk"


@contextmanager
def scratch(parent: Path, throttled: bool) -> Iterator[Volume]:
    """Layers come down in reverse order: a loop device without its server can hang."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", "pgseries-", parent)))
        folder.chmod(0o711)
        with step("Making a scratch volume"):
            image = folder / "image"
            image.touch(0o600)
            os.truncate(image, SIZE)
            eager = "lazy_itable_init=0,lazy_journal_init=0,nodiscard"  # no background writes
            shell.output(["mkfs.ext4", "-q", "-E", eager, image], timeout=shell.QUICK)
            backing = serve_throttled(image, stack) if throttled else image
            attach: shell.Command = ["losetup", "--find", "--show", "--direct-io=on", backing]
            device = Path(shell.output(attach, timeout=shell.QUICK))
            stack.callback(take_down, "losetup", "--detach", device)
            volume = Volume(device, folder / "mount")
            volume.path.mkdir()
            stack.callback(volume.unmount)
            volume.mount()
        yield volume
