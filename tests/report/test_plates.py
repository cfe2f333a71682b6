from xml.etree import ElementTree

import gbndsl
from tests.report.pictured import classes, drawn, words
from tests.support import ROOT, SPECS

NESTED = """
node Price@0 ~ normal(0, sd = 1)
for t from 1 to 30 {
  node Price@t ~ normal(0.5 * Price@(t - 1), sd = 1)
  for zone in [north, south] { node Load@t@zone ~ normal(Price@t, sd = 1) }
  node Total@t = sum(Load@t@*)
}
scenario one { set arc Price@4 -> Price@5 = 0.9 }
"""


def holds(outer, inner):
    (x, y, w, h), (u, v, p, q) = (
        [float(each.get(key)) for key in ("x", "y", "width", "height")] for each in (outer, inner)
    )
    return x < u and y < v and u + p < x + w and v + q < y + h


def test_each_plate_holds_its_own_nodes_and_no_others():
    drawing = gbndsl.draw(gbndsl.loads(NESTED), scenario="one")
    plates = ElementTree.fromstring(drawing.svg).findall(".//{*}rect[@class='plate']")
    nodes = drawn(drawing.svg, "node")
    inside = [{n for n, g in nodes.items() if holds(x, g.find("{*}rect"))} for x in plates]
    assert inside == [{"Price@t", "Load@t@zone", "Total@t"}, {"Load@t@zone"}]
    texts = words(ElementTree.fromstring(drawing.svg))
    assert {"t from 1 to 30", "t \N{MINUS SIGN} 1: 0.5 → 0.9 (1 of 29)"} <= set(texts)
    assert drawing.dot.count("subgraph") == drawing.mermaid.count("subgraph") == 2
    assert drawing.dot.count("peripheries") == drawing.mermaid.count("[[") == 1


def test_a_longer_loop_marks_its_nodes_and_not_its_arcs(tmp_path):
    (tmp_path / "old.gbn").write_text(NESTED)
    (tmp_path / "new.gbn").write_text(NESTED.replace("30", "40"))
    page = gbndsl.diff(tmp_path / "old.gbn", tmp_path / "new.gbn").to_html()
    svg = page[page.index("<svg xmlns") :].partition("</svg>")[0] + "</svg>"
    assert classes(drawn(svg, "node"))["Price@t"] == "changed"
    assert set(classes(drawn(svg, "arc")).values()) == {"positive"}


def test_the_plant_is_drawn_whole_with_what_a_grid_varies():
    drawing = gbndsl.draw(SPECS / "plant.gbn", scenario="tuning")
    assert (len(drawn(drawing.svg, "node")), drawing.notes) == (15, ())
    assert "negative varied" in classes(drawn(drawing.svg, "arc")).values()


def test_the_picture_in_the_manual_is_what_draw_gives():
    assert gbndsl.draw(SPECS / "pumps.gbn").svg == (ROOT / "docs/images/pumps.svg").read_text(
        "utf-8"
    )


def test_a_changed_let_is_named_on_the_nodes_that_it_feeds(tmp_path):
    text = (
        (SPECS / "plant.gbn").read_text(encoding="utf-8").replace("minutes = 200", "minutes = 12")
    )
    (tmp_path / "old.gbn").write_text(text, encoding="utf-8")
    edited = text.replace("heating = 0.05", "heating = 0.06")
    (tmp_path / "new.gbn").write_text(edited, encoding="utf-8")
    page = gbndsl.diff(tmp_path / "old.gbn", tmp_path / "new.gbn").to_html()
    svg = page[page.index("<svg xmlns") :].partition("</svg>")[0] + "</svg>"
    assert "new heating" in words(drawn(svg, "node")["Heat@t"])


def test_arcs_from_other_steps_do_not_rank_the_nodes_in_dot():
    arcs = [x for x in gbndsl.draw(gbndsl.load(SPECS / "plant.gbn")).dot.splitlines() if "->" in x]
    assert [x for x in arcs if "constraint" in x] == [x for x in arcs if "dotted" in x] != []
