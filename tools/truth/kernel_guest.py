"""Boots a Debian kernel under qemu, with no network, and talks to its console and its monitor."""

import lzma
import os
import shutil
import subprocess
from pathlib import Path

_MACHINES = {
    "amd64": (["qemu-system-x86_64"], "ttyS0"),
    "arm64": (["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a57"], "ttyAMA0"),
}
_PREAMBLE = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
pause() { echo "@$1"; read -r answer; }
"""
_MOST_SECONDS = 170


class Guest:
    """A running kernel. Its script calls `pause NAME` wherever the host is to act."""

    def __init__(self, packages, work, script, modules=(), append="", options=()):
        """`packages` is where the kernel's packages, and perhaps busybox-static, were unpacked."""
        (image,) = packages.glob("boot/vmlinuz-*")
        self.arch = image.name.rpartition("-")[2]
        qemu, console = _MACHINES[self.arch]
        work.mkdir(parents=True, exist_ok=True)
        monitor = work / "monitor"
        for end in (".in", ".out"):
            monitor.with_suffix(end).unlink(missing_ok=True)
            os.mkfifo(monitor.with_suffix(end))
        initrd = _initrd(packages, work, script, modules)
        words = ["timeout", _MOST_SECONDS, *qemu, "-accel", "tcg", "-m", "256", "-nic", "none"]
        words += [
            "-display",
            "none",
            "-no-reboot",
            "-serial",
            "stdio",
            "-monitor",
            f"pipe:{monitor}",
        ]
        words += ["-kernel", image, "-initrd", initrd, *options]
        words += ["-append", f"console={console} quiet {append}"]
        self._qemu = subprocess.Popen(
            map(str, words), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._commands = monitor.with_suffix(".in").open("wb", buffering=0)
        self._answers = monitor.with_suffix(".out").open("rb", buffering=0)
        self._await_prompt()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._qemu.terminate()
        self._qemu.communicate()
        self._commands.close()
        self._answers.close()

    def until(self, mark):
        """The console's text up to, and with, the line that holds a mark."""
        text = ""
        for line in self._qemu.stdout:
            text += line.decode(errors="replace").replace("\r", "")
            if mark.encode() in line:
                return text
        raise SystemExit(f"the guest ended before it printed {mark}:\n{text[-3000:]}")

    def resume(self):
        self._qemu.stdin.write(b"\n")
        self._qemu.stdin.flush()

    def tell_monitor(self, command):
        self._commands.write(command.encode() + b"\n")
        self._await_prompt()

    def _await_prompt(self):
        seen = b""
        while not seen.endswith(b"(qemu) "):
            seen += self._answers.read(1) or b"(qemu) "


def _initrd(packages, work, script, modules):
    root = work / "root"
    shutil.rmtree(root, ignore_errors=True)
    for name in ("bin", "proc", "sys", "dev", "mnt", "tmp"):
        (root / name).mkdir(parents=True)
    own = packages / "bin/busybox"
    shutil.copy(own if own.exists() else "/bin/busybox", root / "bin")
    loading = ""
    for name in modules:
        for packed in packages.glob(f"lib/modules/*/**/{name}.ko.xz"):  # Or else it is built in.
            (root / f"{name}.ko").write_bytes(lzma.decompress(packed.read_bytes()))
            loading += f"insmod /{name}.ko\n"
    (root / "init").write_text(_PREAMBLE + loading + script)
    (root / "init").chmod(0o755)
    subprocess.run("find . | cpio -o -H newc --quiet >../initrd", shell=True, cwd=root, check=True)
    return Path(work, "initrd")
