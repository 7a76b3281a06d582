import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cmkit
from cmkit.models.file import pack_model
from support.pipeline import frame, plant


@pytest.fixture(scope="module")
def model():
    return cmkit.train(frame(plant(400)))


def rewritten(model, path, name, change):
    cmkit.save_model(model, path)
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in (members | {name: change(members[name])}).items():
            archive.writestr(member, content)
    return path


@pytest.mark.parametrize(
    "options",
    [{}, {"detector": "pca"}, {"scorer": "mahalanobis"}, {"scorer": "spa"}, {"adapt": True}],
)
def test_a_loaded_model_gives_the_same_scores(tmp_path, options):
    model, later = cmkit.train(frame(plant(600)), **options), frame(plant(200, seed=1))
    cmkit.save_model(model, tmp_path / "pump.cmk")
    loaded = cmkit.load_model(tmp_path / "pump.cmk")
    assert loaded.id == model.id
    assert cmkit.score(loaded, later).scores.equals(cmkit.score(model, later).scores)
    assert [path.name for path in tmp_path.iterdir()] == ["pump.cmk"]


def test_a_failed_write_leaves_the_old_model(tmp_path, model, monkeypatch):
    cmkit.save_model(model, path := tmp_path / "pump.cmk")
    before = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(cmkit.CmkitError, match="No space left"):
        cmkit.save_model(model.with_sensitivity(2), path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_newer_format_is_refused(tmp_path, model):
    def newer(header):
        return json.dumps(json.loads(header) | {"format": 99})

    with pytest.raises(cmkit.CmkitError, match="format 99, from a newer cmkit"):
        cmkit.load_model(rewritten(model, tmp_path / "m.cmk", "model.json", newer))


def test_a_pickle_inside_is_refused(tmp_path, model):
    np.save(tmp_path / "pickled.npy", np.ones((3, 3), object), allow_pickle=True)
    pickled = (tmp_path / "pickled.npy").read_bytes()
    with pytest.raises(cmkit.CmkitError, match="damaged"):
        cmkit.load_model(
            rewritten(model, tmp_path / "m.cmk", "signals/scale.npy", lambda _: pickled)
        )


@given(st.floats(0, 0.999), st.booleans())
def test_a_cut_or_flipped_file_is_refused_or_unharmed(tmp_path_factory, model, place, cut):
    packed = bytearray(pack_model(model))
    at = int(place * len(packed))
    packed[at] ^= 0xFF
    path = tmp_path_factory.mktemp("models") / "m.cmk"
    path.write_bytes(packed[:at] if cut else packed)
    try:
        loaded = cmkit.load_model(path)
    except cmkit.CmkitError as error:
        assert str(path) in str(error)
    else:  # a byte of the zip's own that nothing reads
        assert not cut and pack_model(loaded) == pack_model(model)
