import shutil
import tarfile

import pytest

from pgseries.build import dist
from pgseries.server import cluster
from pgseries.system import shell


def test_source_tarball_repeats(series):
    (series.root / "README.patch").write_text("how to\n")
    series.run("dist", "--source-only")
    path = series.root / "dist/postgresql-1.0-pgseries.tar.gz"
    shell.output(["sha256sum", "--check", f"{path}.sha256"], cwd=path.parent)
    with tarfile.open(path) as tar:
        files = {m.name.partition("/")[2]: tar.extractfile(m).read() for m in tar if m.isfile()}
    assert files["a.c"] == b"changed\n"
    assert files.keys() >= {"README.patch", "shipped.out", "patches/two/0001-Change-b.patch"}
    assert b"patched by pgseries" in files["src/backend/utils/adt/version.c"]

    first = path.read_bytes()
    for folder in (series.postgres, path.parent):
        shutil.rmtree(folder)
    (series.root / "README.patch").chmod(0o700)
    series.run("dist", "--source-only")
    assert path.read_bytes() == first


def test_work_that_patches_lack_is_not_packed(series):
    series.commit("More", "b.c", "more\n")
    assert "not exported" in series.run("dist", "--source-only", status=1)


@pytest.mark.world
def test_moved_binaries_use_their_own_libraries(stock_bin, open_dir):
    copy = shutil.copytree(stock_bin.parent, open_dir / "copy", symlinks=True)
    dist.make_relocatable(copy)
    moved = copy.rename(open_dir / "moved")
    for user in ("bin/pgbench", "lib/postgresql/libpqwalreceiver.so"):
        assert f"libpq.so.5 => {moved}/" in shell.output(["ldd", moved / user])
    assert "ccache" not in next(moved.rglob("Makefile.global")).read_text()
    with cluster.scratch_dir(open_dir) as folder:
        cluster.initdb(moved / "bin", folder / "data")
