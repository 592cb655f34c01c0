import pytest


@pytest.fixture
def topic(series):
    letter = "# Better a\r\n\r\nSee [figures](../../docs/b.md#a).\r\n"
    (series.patches / "one/README.md").write_text(letter, "utf-8-sig")
    return series


def test_attachments_apply_alone(topic):
    topic.run("mail", "one", "-v", 3)
    letter, *patches = sorted((topic.root / "build/mail/one-v3").iterdir())
    assert [p.name for p in patches] == ["v3-0001-Change-a.patch", "v3-0002-Add-c.patch"]
    assert "Subject: [PATCH v3 2/2] Add c" in patches[1].read_text()
    assert letter.read_text().startswith(
        "Subject: [PATCH v3 0/2] Better a\n\nSee figures (docs/b.md#a).\n\n* Change a\n* Add c\n"
    )
    topic.git("switch", "--detach", "upstream")
    topic.git("am", *patches)
    assert topic.git("diff", "--name-only", "upstream").split() == ["a.c", "c.c"]


def test_edited_letter_is_kept(topic):
    topic.run("mail", "one", "-v", 1)
    letter = topic.root / "build/mail/one-v1/v1-0000-cover-letter.txt"
    letter.write_text("precious")
    assert "is not empty" in topic.run("mail", "one", "-v", 1, status=1)
    assert letter.read_text() == "precious"


def test_what_cannot_be_mailed(topic):
    assert "Choose from: one, two" in topic.run("mail", "three", "-v", 1, status=1)
    assert "two/README.md" in topic.run("mail", "two", "-v", 1, status=1)
    topic.commit("More", "b.c", "more\n")
    assert "not exported" in topic.run("mail", "one", "-v", 1, status=1)
