import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import cmkit
from support.common import cmkit as command
from support.pump import faulty, healthy, named, run, run_manual


@pytest.fixture(scope="module")
def blank():
    return cmkit.train(healthy())


@pytest.fixture(autouse=True)
def folder(blank, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cmkit.save_model(blank, "pump.cmk")
    faulty("cavitation").to_csv("march.csv")
    faulty("cavitation", 2).to_csv("april.csv")
    faulty("belt-slip").to_csv("may.csv")
    return tmp_path


def library():
    return cmkit.load_model("pump.cmk").modes


def test_teach_then_score_names_the_fault():
    assert run("teach", "pump.cmk", "cavitation", "march.csv") == (
        'pump.cmk: taught "cavitation"; it knows 1 mode\n'
    )
    assert run("score", "pump.cmk", "april.csv").splitlines()[-1].split(",")[5] == "cavitation"
    assert run("score", "pump.cmk", "may.csv").splitlines()[-1].split(",")[5] == "unknown"


def test_train_teaches_the_modes_that_it_is_given():
    healthy().to_csv("healthy.csv")
    run("train", "healthy.csv", "-o", "new.cmk", "--mode", "cavitation=march.csv")
    assert named(cmkit.load_model("new.cmk"), faulty("cavitation", 3)) == "cavitation"


def test_each_recording_is_one_case_however_often_it_is_taught():
    run("teach", "pump.cmk", "cavitation", "march.csv", "april.csv")
    run("teach", "pump.cmk", "cavitation", "march.csv")
    assert len(library().cases_of("cavitation")) == 2


def test_two_names_for_one_fault_are_pointed_out_and_can_be_merged():
    run("teach", "pump.cmk", "cavitation", "march.csv")
    assert "Warning" not in run("teach", "pump.cmk", "belt slip", "may.csv")
    warning = '"cavitation" and "Kavitation" cannot be told apart'
    assert warning in run("teach", "pump.cmk", "Kavitation", "april.csv")
    listed = run("modes", "pump.cmk")
    assert warning in listed
    assert listed.count("Warning") == 1
    assert "Warning" not in run("modes", "pump.cmk", "--rename", "Kavitation", "cavitation")
    assert library().names == ("cavitation", "belt slip")
    assert len(library().cases_of("cavitation")) == 2


def test_a_removed_mode_is_unknown_again():
    run("teach", "pump.cmk", "cavitation", "march.csv")
    assert "did you mean 'cavitation'" in run("modes", "pump.cmk", "--remove", "cavitaton", code=1)
    assert "no mode is taught" in run("modes", "pump.cmk", "--remove", "cavitation")
    assert named(cmkit.load_model("pump.cmk"), faulty("cavitation")) == "unknown"


def test_teaching_a_healthy_recording_warns():
    healthy(5, rows=300).to_csv("fine.csv")
    assert "fine.csv: the modelled signals show nothing" in run(
        "teach", "pump.cmk", "x", "fine.csv"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("pump.cmk", "Unknown", "march.csv"), "pick another"),
        (("pump.cmk", " ", "march.csv"), "1 to 100 printable"),
        (("pump.cmk", "a\x1b[2Jb", "march.csv"), "1 to 100 printable"),
        (("pump.cmk", "x", "march.csv", "absent.csv"), "absent.csv"),
        (("pump.cmk", "x", "short.csv"), "short.csv: teaching needs"),
        (("pump.cmk", "x", "narrow.csv"), "narrow.csv: the signal 'flow' is missing"),
        (("pump.cmk", "x", "slow.csv"), "slow.csv: it has a sample every 10s"),
        (("absent.cmk", "x", "march.csv"), "absent.cmk: no such model"),
        (("march.csv", "x", "march.csv"), "not a cmkit model"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(folder, arguments, message):
    recording = faulty("cavitation")
    recording[-5:].to_csv("short.csv")
    recording[::10].to_csv("slow.csv")
    recording.drop(columns="flow").to_csv("narrow.csv")
    before = (folder / "pump.cmk").read_bytes()
    assert message in run("teach", *arguments, code=1)
    assert (folder / "pump.cmk").read_bytes() == before


def test_two_people_teaching_at_once_lose_nothing():
    lessons = [("cavitation", "march.csv"), ("belt slip", "may.csv")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda training_set: command("teach", "pump.cmk", *training_set), lessons))
    assert set(library().names) == {"cavitation", "belt slip"}


def test_teaching_a_network_needs_no_torch():
    pytest.importorskip("torch")
    model = cmkit.train(healthy(rows=600), detector={"type": "dense-ae", "steps": 20})
    cmkit.save_model(model, "pump.cmk")
    script = "import sys; sys.modules['torch'] = None; from cmkit.cli import main; main()"
    arguments = ["teach", "pump.cmk", "cavitation", "march.csv"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert named(cmkit.load_model("pump.cmk"), faulty("cavitation", 3)) == "cavitation"


def test_the_commands_in_the_manual_run():
    healthy().to_csv("healthy.csv")
    for name, preset in {
        "3-march": "cavitation",
        "9-april": "belt-slip",
        "today": "cavitation",
    }.items():
        faulty(preset).to_csv(f"{name}.csv")
    assert len(run_manual("fault-modes.md")) == 7
    assert library().names == ("cavitation",)
