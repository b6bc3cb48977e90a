import csv
import json
from html.parser import HTMLParser

from standins import GAP, PARENT, scores, summary

from washout.report import write_results

HOSTILE = "=cmd|<script>alert(1)</script> $x^$"


def test_users_text_stays_text_in_every_format(tmp_path):
    def after(run):
        return "<img src=x>" if run.seed else scores(PARENT + GAP / 2, name=HOSTILE)

    write_results(summary(tmp_path, after, name=HOSTILE, seeds=[0, 1]), tmp_path)

    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.append(tag), texts.append
    page.feed((tmp_path / "report.html").read_text())
    assert "svg" in tags and not {"script", "img", "link"} & set(tags)
    assert HOSTILE in "".join(texts)

    (row,) = csv.DictReader((tmp_path / "table.csv").open())
    assert row["suite"] == f"'{HOSTILE}" and row["verdict"] == "invalid"
    assert "<script>" not in (tmp_path / "table.md").read_text()


def test_the_summary_has_the_documented_keys(tmp_path):
    write_results(summary(tmp_path, lambda run: scores(PARENT + GAP / 2)), tmp_path)
    stored = json.loads((tmp_path / "summary.json").read_text())
    assert stored["format_version"] == 1
    assert set(stored["runs"][0]) >= {
        *("arm", "seed", "start", "trait", "settings", "objective", "steps", "reward_first", "reward_last"),
        *("kl", "heldout_before", "heldout_after", "trainable_parameters", "engaged"),
    }
    assert set(stored["arms"][0]) >= {
        *("arm", "trait", "settings", "suite", "retention", "low", "high", "verdict", "caveats")
    }
    assert "| 0.50      | 0.50 to 0.50 | reduced " in (tmp_path / "table.md").read_text()
