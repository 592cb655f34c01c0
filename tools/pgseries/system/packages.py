"""The system packages that each job needs, installed through apt where there is one."""

from pgseries.system import apt, shell
from pgseries.system.ui import Failure

# Debian's name for a package, and a command that succeeds if it is there.
SOURCE = {"git": "git --version", "bzip2": "bzip2 --help"}
BUILD = {
    "util-linux": "setpriv --version",
    "gcc": "cc --version",
    "libc6-dev": "cc -E -include stdio.h -xc /dev/null",
    "meson": "meson --version",
    "ninja-build": "ninja --version",
    "bison": "bison --version",
    "flex": "flex --version",
    "perl": "perl -MOpcode -e1",
    "pkg-config": "pkg-config --version",
    "ccache": "ccache --version",
    "libicu-dev": "pkg-config icu-i18n",
    "liblz4-dev": "pkg-config liblz4",
    "libreadline-dev": "pkg-config readline",
    "libssl-dev": "pkg-config openssl",
    "liburing-dev": "pkg-config liburing",
    "libzstd-dev": "pkg-config libzstd",
    "zlib1g-dev": "pkg-config zlib",
}
SANDBOX = {"bubblewrap": "bwrap --version", "util-linux": "setpriv --version"}
TEST = SANDBOX | {
    "libipc-run-perl": "perl -MIPC::Run -e1",
    "libperl-critic-perl": "perlcritic --version",
    "shellcheck": "shellcheck --version",
}
DIST = {"patchelf": "patchelf --version"}
AUTOCONF = {"make": "make --version"}
HEADERS = {"g++": "g++ --version"}
MANUAL = {
    "docbook-xml": "test -d /usr/share/xml/docbook/schema/dtd/4.5",
    "docbook-xsl": "test -d /usr/share/xml/docbook/stylesheet/docbook-xsl",
    "libxml2-utils": "xmllint --version",
    "xsltproc": "xsltproc --version",
}
CLANG = {"clang": "clang --version"}
FUZZ = CLANG | {"libclang-rt-dev": "clang -E -include fuzzer/FuzzedDataProvider.h -xc++ /dev/null"}
I386 = {
    "gcc-i686-linux-gnu": "i686-linux-gnu-gcc --version",
    "libc6-dev-i386-cross": "test -e /usr/i686-linux-gnu/include/stdio.h",
    "libc6-i386": "/lib/ld-linux.so.2 --version",
}
AARCH64 = {
    "gcc-aarch64-linux-gnu": "aarch64-linux-gnu-gcc --version",
    "libc6-dev-arm64-cross": "test -e /usr/aarch64-linux-gnu/include/stdio.h",
    "qemu-user": "qemu-aarch64 --version",
}
MINGW = {"gcc-mingw-w64-x86-64-win32": "x86_64-w64-mingw32-gcc --version"}
PROFILE = {"linux-perf": "perf --version"}
VOLUME = {"e2fsprogs": "mkfs.ext4 -V", "mount": "losetup --version"}
THROTTLE = {
    "fuse3": "fusermount3 --version",
    "libnbd-bin": "nbdfuse --version",
    "qemu-system-common": "qemu-storage-daemon --version",
}


def missing(packages: dict[str, str]) -> dict[str, str]:
    """The packages whose probes fail, each with what its probe had to say."""
    found = {}
    for name, probe in packages.items():
        try:
            shell.output(probe.split(), unprivileged=True, timeout=shell.QUICK)
        except FileNotFoundError:
            found[name] = ""
        except PermissionError as error:
            found[name] = str(error)
        except shell.ExitStatus as error:
            found[name] = str(error) if error.printed else ""
    return found


def require(packages: dict[str, str]) -> None:
    reasons = missing(packages)
    if reasons and apt.is_available():
        apt.install(list(reasons))
        reasons = missing(packages)
    if reasons:
        advice = "Install these packages (Debian's names), then run the command again:"
        raise Failure(
            "\n".join([*filter(None, reasons.values()), advice, f"  {' '.join(reasons)}"])
        )
