"""Sides that are a build with other settings."""

import pytest
from msgspec.structs import replace

from pgseries.bench import plan
from pgseries.bench.instruments import machine
from pgseries.bench.kinds.outage import Outage
from pgseries.bench.reports import report
from pgseries.bench.workloads import workload_file
from pgseries.system.ui import Failure

pytest_plugins = ["bench_fixtures"]


def test_settings_reach_the_server(command, monkeypatch):
    shown, names = {}, ["recovery_init_sync_method", "recovery_prefetch", "work_mem"]

    def look(trial, flavor, server):
        shown[flavor] = server.sql(*(f"SHOW {name}" for name in names)).split()

    monkeypatch.setattr(Outage, "verify", look)
    monkeypatch.setattr(report, "write", lambda *_: None)
    side = "tuned+Work_Mem=7MB+recovery_prefetch=on"
    command("-w", "clean-start", "--scale=0.002", "--client-pairs=0", "-f", f"tuned,{side}")
    assert shown == {"tuned": ["syncfs", "off", "4MB"], side: ["syncfs", "on", "7MB"]}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("pgseries.nope=off", "has no setting pgseries.nope"),
        ("jit=maybe", 'parameter "jit" requires a Boolean'),
    ],
)
def test_wrong_setting_is_refused(command, setting, message):
    with pytest.raises(Failure, match=f"(?s)side patched.{setting}.*{message}"):
        command("-w", "idle", "-f", f"patched+{setting}")


def test_share_of_a_setting():
    seconds = {"stock": 8, "patched": 2, "patched+a.b=off": 3, "plain+a.b=/": 1}
    samples = {side: [{"seconds": time}] for side, time in seconds.items()}
    workloads = {"w": {"kind": "outage", "samples": samples}}
    (_, row) = report.setting_rows(workloads)
    assert row[:4] == ["w", "patched+a.b=off", "patched", "0.67"]
    assert not report.share_rows(workloads)[1:]


def test_huge_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MEMINFO", meminfo := tmp_path / "meminfo")
    (plain,) = workload_file.select(["bank"])
    huge = replace(plain, flavors=["stock", "tuned-huge"])
    text = "HugePages_Free:   1200\nHugePages_Rsvd:   {}\nHugepagesize:   2048 kB\n"

    meminfo.write_text(text.format(200))
    assert plan.share_out_huge_pages(plain) == plain
    with pytest.raises(Failure, match=r"tuned-huge needs about 1108 .* has 1000\. .*nr_hugepages"):
        plan.share_out_huge_pages(huge)

    meminfo.write_text(text.format(0))
    assert plan.share_out_huge_pages(huge).settings == {"huge_pages": "off"}
