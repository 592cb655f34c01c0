"""The optional features of Debian's packages, which the binary tarball gets if it can."""

from dataclasses import dataclass

from pgseries.system import packages


@dataclass(frozen=True)
class Feature:
    option: str  # of meson
    needs: dict[str, str]  # as in system/packages.py


def library(option: str, package: str, module: str) -> Feature:
    return Feature(option, {package: f"pkg-config {module}"})


def header(option: str, package: str, name: str) -> Feature:
    return Feature(option, {package: f"cc -E -include {name} -xc /dev/null"})


LLVM = {"llvm-dev": "llvm-config --version"} | packages.CLANG | packages.HEADERS
FEATURES = {
    "JIT": Feature("llvm=enabled", LLVM),
    "XML": library("libxml=enabled", "libxml2-dev", "libxml-2.0"),
    "XSLT": library("libxslt=enabled", "libxslt1-dev", "libxslt"),
    "LDAP": header("ldap=enabled", "libldap2-dev", "ldap.h"),
    "GSSAPI": library("gssapi=enabled", "libkrb5-dev", "krb5-gssapi"),
    "PAM": header("pam=enabled", "libpam0g-dev", "security/pam_appl.h"),
    "OAuth in libpq": library("libcurl=enabled", "libcurl4-openssl-dev", "libcurl"),
    "systemd": library("systemd=enabled", "libsystemd-dev", "libsystemd"),
    "SELinux": library("selinux=enabled", "libselinux1-dev", "libselinux"),
    "NUMA": library("libnuma=enabled", "libnuma-dev", "numa"),
    "Trace points": header("dtrace=enabled", "systemtap-sdt-dev", "sys/sdt.h"),
    "uuid-ossp": library("uuid=e2fs", "uuid-dev", "uuid"),
    "Translations": Feature("nls=enabled", {"gettext": "msgfmt --version"}),
    "PL/Perl": Feature("plperl=enabled", {"libperl-dev": "cc -shared -lperl -o /dev/null"}),
    "PL/Python": library("plpython=enabled", "python3-dev", "python3-embed"),
    "PL/Tcl": library("pltcl=enabled", "tcl-dev", "tcl"),
}

Lacking = dict[str, list[str]]  # by feature, the packages that it would take


def lacking() -> Lacking:
    missing = {name: list(packages.missing(feature.needs)) for name, feature in FEATURES.items()}
    return {name: names for name, names in missing.items() if names}


def options(lacks: Lacking) -> str:
    return " ".join(
        f"-D{feature.option}" for name, feature in FEATURES.items() if name not in lacks
    )


def describe(lacks: Lacking) -> str:
    lines = ["This build lacks none of the optional features of Debian's packages."]
    if lacks:
        lines = [
            "This build lacks these features. To get one, install its packages and build again:"
        ]
        lines += [f"  {name:15} {' '.join(names)}" for name, names in lacks.items()]
    has = [f"  {name}" for name in FEATURES if name not in lacks]
    if "JIT" not in lacks:
        has[0] += ", without inlining: meson makes no bitcode"
    return "\n".join(
        [*lines, "It has:", "  ICU, OpenSSL, readline, zlib, LZ4, zstd, io_uring", *has]
    )
