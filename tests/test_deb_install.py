"""dist/install.sh with the real apt and dpkg, on a system and archives in a folder of their own."""

import os
import shutil
import subprocess

import pytest

from pgseries.build import deb
from pgseries.series import download
from pgseries.system import shell

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg")

OURS = "18.6-3pgs12+pgseries0.7"
NAMES = ("postgresql-18", "postgresql-client-18", "postgresql-18-jit", "libpq5")


def release(version, llvm=19):
    """The packages of one version, with the relations that Debian's have."""
    server, client, jit, libpq = (
        {"Package": name, "Version": version, "Source": "postgresql-18"} for name in NAMES
    )
    server["Depends"] = f"postgresql-client-18 (= {version})"
    client["Depends"] = f"libpq5 (>= {version.partition('-')[0]})"
    jit["Depends"] = f"postgresql-18 (= {version})"
    jit["Provides"] = f"postgresql-18-jit-llvm (= {llvm})"
    return [server, client, jit, libpq]


class System:
    def __init__(self, root):
        self.root = root
        parts = [f"etc/apt/{name}.d" for name in ("apt.conf", "sources.list", "preferences")]
        for name in (*parts, "var/lib/apt/lists", "var/cache/apt", "var/log/apt", "var/lib/dpkg"):
            (root / name).mkdir(parents=True)
        (root / "var/lib/dpkg/status").touch()
        (root / "apt.conf").write_text(
            f'Dir "{root}"; Dir::State::status "{root}/var/lib/dpkg/status";\n'
            f'DPkg::Options {{ "--root={root}"; "--log=/dev/null"; "--force-not-root";'
            ' "--force-unsafe-io"; }; APT::Sandbox::User "root";\n'
        )
        own = {"APT_CONFIG": f"{root}/apt.conf", "DPKG_ADMINDIR": f"{root}/var/lib/dpkg"}
        self.env = os.environ | own | {"LC_ALL": "C"}

    def run(self, *command):
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout + done.stderr

    def archive(self, origin, packages):
        (folder := self.root / origin).mkdir(exist_ok=True)
        for fields in packages:
            fields = fields | {"Architecture": "all", "Maintainer": "M", "Description": "D"}
            text = "".join(f"{key}: {value}\n" for key, value in fields.items())
            (tree := self.root / "tree/DEBIAN").mkdir(parents=True, exist_ok=True)
            tree.chmod(0o755)
            (tree / "control").write_text(text)
            file = folder / f"{fields['Package']}_{fields['Version']}.deb"
            shell.output(["dpkg-deb", "-Znone", "--build", tree.parent, file])
            with (folder / "Packages").open("a") as index:
                index.write(f"{text}Filename: ./{file.name}\nSize: {file.stat().st_size}\n")
                index.write(f"SHA256: {download.sha256(file)}\n\n")
        index = folder / "Packages"
        (folder / "Release").write_text(
            f"Origin: {origin}\nDate: Sat, 01 Jan 2000 00:00:00 UTC\n"
            f"SHA256:\n {download.sha256(index)} {index.stat().st_size} Packages\n"
        )
        return folder

    def offer(self, packages, install=False):
        name = f"official{len(list(self.root.glob('official*')))}"
        source = f"deb [trusted=yes] file:{self.archive(name, packages)} ./\n"
        (self.root / f"etc/apt/sources.list.d/{name}.list").write_text(source)
        assert self.run("apt-get", "update")[0] == 0
        if install:
            status, output = self.run("apt-get", "-y", "install", *(p["Package"] for p in packages))
            assert status == 0, output

    def install_ours(self, *options, llvm=19):
        folder = self.archive("pgseries", release(OURS, llvm))
        shutil.copy(deb.INSTALLER, folder)
        (folder / deb.SUMS).write_text(f"{download.sha256(folder / 'Packages')}  Packages\n")
        return self.run("bash", folder / "install.sh", "--yes", *options)

    def versions(self):
        return set(self.run("dpkg-query", "--show", "--showformat=${Version} ")[1].split())

    def upgraded(self):
        assert self.run("apt-get", "-y", "upgrade")[0] == 0
        return self.versions()


@pytest.fixture
def system(open_dir):
    return System(open_dir)


@pytest.mark.parametrize("had", ["", "18.6-3", "18.6-3.pgdg12+1", "18.6-3.pgs12+pgseries0.6"])
def test_ours_are_installed_though_a_later_release_is_offered(system, had):
    if had:
        system.offer(release(had), install=True)
    system.offer(release("18.7-1"))
    status, output = system.install_ours()
    assert (status, system.versions()) == (0, {OURS}), output
    assert "will replace these packages with 18.7-1" in output


@pytest.mark.parametrize("fix", ["18.6-3+deb14u1", "18.6-3+b1", "18.6-3.1", "18.6-3.pgdg12+2"])
def test_a_fix_replaces_ours_and_a_mere_rebuild_does_not(system, fix):
    system.offer(release("18.6-3.pgdg12+1"), install=True)
    assert "will replace" not in system.install_ours()[1]
    assert system.upgraded() == {OURS}
    system.offer(release(fix))
    assert system.upgraded() == {fix}


@pytest.mark.parametrize("had", ["18.7-1", "18.6-3+deb14u1"])
def test_a_newer_server_is_not_replaced_unasked(system, had):
    system.offer(release(had), install=True)
    status, output = system.install_ours()
    assert (status, system.versions()) == (1, {had})
    assert f"is at {had}, which may have fixes" in output


def test_no_extension_is_removed(system):
    extension = {"Package": "postgresql-18-x", "Version": "1", "Depends": "postgresql-18"}
    extension["Breaks"] = "postgresql-18-jit-llvm (<< 19)"
    system.offer([*release("18.6-3"), extension], install=True)
    status, output = system.install_ours(llvm=14)
    assert (status, system.versions()) == (1, {"18.6-3", "1"})
    assert "a newer LLVM" in output
    assert not list(system.root.glob("etc/apt/*/pgseries*"))
