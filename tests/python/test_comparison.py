"""The parts of bench/compare.py that decide what the performance page says."""

import sys

import pytest

from ranks import ROOT

sys.path.append(str(ROOT / "bench"))

import compare  # noqa: E402
from comparison import collectives, page, training  # noqa: E402
from comparison.common import Setup  # noqa: E402
from comparison.processor import describe_processor  # noqa: E402

ORDER = ["openmpi", "new", "training"]


def result(text):
    return {"title": "Title", "text": text, "data": {}, "processor": "1 core of X"}


def marked(name, text):
    start, end = page.markers(name)
    return start + page.as_markdown(result(text)) + end


@pytest.mark.parametrize(
    ("family", "model", "flags", "expected"),
    [
        (26, 2, "sse2 avx avx2 avx512f", "Zen 5, AVX-512"),
        (25, 17, "sse2 avx avx2 avx512f", "Zen 4, AVX-512"),
        (25, 1, "sse2 avx avx2", "Zen 3, AVX2"),
        (99, 7, "sse2 avx", "family 99, model 7, AVX"),
    ],
)
def test_a_processor_is_named_with_its_generation(tmp_path, family, model, flags, expected):
    (tmp_path / "cpuinfo").write_text(
        f"vendor_id\t: AuthenticAMD\ncpu family\t: {family}\nmodel\t\t: {model}\n"
        f"model name\t: AMD EPYC\nflags\t\t: {flags}\npower management:\n"
    )
    assert describe_processor(2, tmp_path / "cpuinfo") == f"2 cores of AMD EPYC ({expected})"


def test_an_arm_processor_gives_its_numbers(tmp_path):
    (tmp_path / "cpuinfo").write_text(
        "Features\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n"
    )
    assert describe_processor(1, tmp_path / "cpuinfo").endswith("0x41, part 0xd0c, NEON)")


def test_publishing_replaces_only_what_was_measured(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(f"top\n{marked('openmpi', 'old')}prose\n{marked('training', 'old')}end\n")
    results = {"openmpi": result("saved"), "new": result("added"), "training": result("fresh")}
    page.publish(path, ["new", "training"], results, ORDER, tmp_path)
    assert path.read_text() == (
        f"top\n{marked('openmpi', 'old')}\n{marked('new', 'added')}prose\n"
        f"{marked('training', 'fresh')}end\n"
    )


def test_a_lost_marker_costs_no_text():
    broken = marked("openmpi", "old") + page.markers("training")[0] + "prose"
    with pytest.raises(RuntimeError, match="end of training"):
        page.with_section(broken, "training", result("fresh"), ORDER)


def test_a_plot_is_published_only_with_all_of_its_tables(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(marked("openmpi", "old") + marked("training", "old"))
    for plot in page.PLOTS:
        (tmp_path / plot).touch()
    results = {"openmpi": result("fresh"), "training": result("fresh")}
    page.publish(path, list(results), results, ORDER, tmp_path)
    assert [plot.name for plot in (tmp_path / "plots").iterdir()] == ["training.png"]


def test_the_page_has_a_place_for_each_section():
    text = (ROOT / "docs/performance.md").read_text()
    for name in compare.SECTIONS:
        assert all(text.count(marker) == 1 for marker in page.markers(name)), name


def test_ratios_come_with_their_range():
    def run(*ratios):
        row = {"baseline": "MPI", "time_us": 1, "baseline_time_us": 2}
        return [row | {"size": 8 << index, "ratio": ratio} for index, ratio in enumerate(ratios)]

    rows = collectives.over_runs([run(1, 4), run(2, 8), run(9, 1)])
    assert collectives.section("", {"": rows})["text"].endswith(
        "| **2.00×** (1.00 to 9.00) | **4.00×** (1.00 to 8.00) | **3.00×** (2.00 to 4.00) |"
    )
    with pytest.raises(RuntimeError, match="noise"):
        collectives.over_runs([run(1, None)])


def test_a_users_programs_replace_the_peers(tmp_path):
    (tmp_path / "torch_mlp.py").touch()
    setup = Setup(build=tmp_path, data=tmp_path, peers=tmp_path)
    assert setup.peer("torch_mlp.py") == tmp_path / "torch_mlp.py"
    assert setup.peer("torch_gpt2.py") == ROOT / "bench/peers/torch_gpt2.py"
    assert collectives.pytorch_rows("[Gloo] Rank 0\n8 1.50\n64 2.25 all_gather\n") == [
        {"collective": "all_reduce", "size": 8, "time_us": 1.5},
        {"collective": "all_gather", "size": 64, "time_us": 2.25},
    ]


def test_start_up_holds_pytorchs_images_as_bytes_but_gives_a_users_program_no_new_flag(tmp_path):
    setup = Setup(build=tmp_path, data=tmp_path, peers=tmp_path)
    assert "--keep-bytes" in training.first_step_program(setup, tmp_path)
    (tmp_path / "torch_mlp.py").touch()
    assert "--keep-bytes" not in training.first_step_program(setup, tmp_path)
