from tests.support.files import default_table, save


def test_inspect(manual):
    save(manual.folder, default_table(), "usage.csv")
    assert "48, most of them 30 min long" in manual.run("files.md", "wattsift inspect")
