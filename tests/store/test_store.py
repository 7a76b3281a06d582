import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event as engine_event

from cmkit import Block, Candidate, CmkitError
from cmkit.store import (
    AssetStatus,
    Batch,
    Retention,
    Store,
    StoreUnavailableError,
    bulk,
    database,
    views,
)
from cmkit.store.recovery import back_up
from cmkit.store.tables import metadata
from cmkit.times import SECOND
from support.history import T0, at, event, feed, rows, sql


def flat(blocks):
    return [(b.tags, t, v.tobytes()) for b in blocks for t, v in zip(*b[1:], strict=True)]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 3, 600]), st.booleans(), st.booleans()), max_size=8),
    st.integers(0, 700),
)
def test_samples_come_back_exactly_however_they_were_cut_and_filed(tmp_path_factory, steps, start):
    written, position = [], 0
    with Store(tmp_path_factory.mktemp("state")) as store:
        for count, narrow, refile in steps:
            block = rows(position, count)
            block.values[::2, 0] = np.nan
            if narrow:
                block = Block(("current",), block.times[::-1], block.values[:, 1:])
            others = [(f"b{number}", position, rows(5, 1)) for number in range(500)]
            store.write(Batch(samples=[("a", position, block), *others]))
            written.append(block)
            position += count
            if refile:
                store.maintain(Retention(max_size="1MB"), [])
        first = T0 + start * SECOND
        wanted = [row for row in flat(written) if row[1] >= first]
        assert flat(store.samples("a", first, first + 10**6 * SECOND)) == wanted
        replayed = list(store.samples_from("a", start))
        assert flat(block for _, block in replayed) == flat(written)[start:]
        assert [at for at, _ in replayed[:1]] == [start] * (start < position)


def test_a_replay_doubles_no_score_wherever_the_first_one_lies(store):
    query = "SELECT time, score FROM score_history ORDER BY time"
    feed(store, 0, 300)
    feed(store, 300, 5)
    once = sql(store, query)
    for first, count in ((298, 7), (0, 305), (300, 5)):
        block = rows(first, count)
        store.write(Batch(scores=[("pump-101", block.times, block.values[:, 0] / 7, 3.0)]))
        assert sql(store, query) == once
    store.maintain(Retention(), [])
    assert sql(store, query) == once
    assert once[301] == ("2026-03-02T00:05:01.000000Z", 301 / 7)
    assert sql(store, "SELECT peak_score FROM score_trend") == [(304 / 7,)]
    assert ("current", -304, 0) in sql(store, "SELECT signal, low, high FROM signal_trend")


def test_a_commit_for_many_assets_touches_few_pages(store):
    assets = [f"asset-{number}" for number in range(1000)]

    def commit(second):
        block = rows(second, 1)
        scores = [(asset, block.times, np.ones(1), 3.0) for asset in assets]
        store.write(Batch([(asset, second, block) for asset in assets], scores))

    for second in range(3):
        commit(second)
    store.maintain(Retention(), [])
    sql(store, "PRAGMA wal_checkpoint(TRUNCATE)")
    commit(3)
    assert (store.folder / "cmkit.db-wal").stat().st_size / 4096 < 50


def test_numpy_numbers_and_odd_scores_stay_numbers(store):
    scores = np.array([np.nan, np.inf, 0.5], np.float32)
    status = AssetStatus("normal", np.int64(T0), np.float32(0.5), np.int64(3))
    store.write(
        Batch(
            scores=[("a", rows(0, 3).times, scores, np.float32(2))],
            status={"a": status},
            checkpoints={"a": (np.int64(7), b"\0x")},
        )
    )
    query = "SELECT score, score_limit FROM score_history ORDER BY time"
    assert sql(store, query) == [(None, 2), (np.inf, 2), (0.5, 2)]
    assert sql(store, "SELECT score, score_limit FROM asset_status") == [(0.5, 3)]
    assert store.checkpoint("a") == (7, b"\0x")


def test_an_episode_comes_back_whole_with_its_times_in_utc(store):
    raised = event(4, 0, candidates=(Candidate(mode="wear", distance=0.25, angles=(1, 20)),))
    noon = datetime(2026, 3, 2, 12, tzinfo=timezone(timedelta(hours=2)))
    episode = raised.episode.model_copy(update={"started_at": noon})
    store.write(Batch(events=[raised.model_copy(update={"episode": episode})]))
    assert store.open_episodes() == [(4, raised.episode_uid, episode)]
    assert sql(store, "SELECT started_at FROM fault_history") == [("2026-03-02T10:00:00.000000Z",)]
    assert sql(store, "SELECT episode_id, mode, distance FROM fault_modes") == [(4, "wear", 0.25)]


def test_replayed_events_neither_repeat_nor_reopen(store):
    late_news = event(2, 10).model_copy(update={"id": "other", "type": "updated"})
    store.write(Batch(events=[event(1, 10), event(1, 10, 20)]))
    store.write(Batch(events=[event(2, 10), late_news, event(2, 10, 20)]))
    assert sql(store, "SELECT id, duration_s FROM fault_history") == [(1, 10)]
    assert [sent.type for _, sent in store.outbox(0, 10)] == ["raised", "cleared"]


def test_the_outbox_waits_for_the_slowest_sink_and_never_reuses_a_number(store):
    store.write(Batch(events=[event(1, 1), event(2, 2)], cursors={"quick": 2, "slow": 1}))
    store.maintain(Retention(), ["quick", "slow"])
    assert [seq for seq, _ in store.outbox(0, 10)] == [2]
    store.maintain(Retention(), ["quick"])
    store.write(Batch(events=[event(2, 2), event(3, 3)]))
    assert [(seq, sent.episode_id) for seq, sent in store.outbox(0, 10)] == [(3, 3)]


def test_a_reader_blocks_nothing_and_a_lock_loses_nothing(store):
    batch = Batch(events=[event(1, 5)], samples=[("new", 0, rows(0, 2))])
    with closing(sqlite3.connect(store.path, isolation_level=None)) as other:
        other.execute("BEGIN").execute("SELECT * FROM fault_history")
        feed(store, 0, 5)
        other.execute("COMMIT").execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailableError, match="locked"):
            store.write(batch)
        with Store(store.folder, "box") as second:
            assert second.last_episode_id() == 0
    store.write(batch)
    assert store.last_episode_id() == 1


def test_a_full_disk_writes_nothing_and_gives_up_the_reserve(store):
    store.maintain(Retention(), [])
    pages = [sql(store, "PRAGMA page_count")[0][0] + 5]

    @engine_event.listens_for(store._engine, "checkout")
    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages[0]}")

    batch = Batch(events=[event(1, 5)], samples=[("new", 0, rows(0, 50_000))])
    assert (store.folder / "reserve").exists()
    with pytest.raises(StoreUnavailableError, match="full"):
        store.write(batch)
    assert not (store.folder / "reserve").exists()
    assert not store.outbox(0, 1)
    pages[0] = 10**6
    store.write(batch)
    store.maintain(Retention(), [])
    assert len(flat(store.samples("new", T0, T0 + 9 * SECOND))) == 10
    assert (store.folder / "reserve").exists()


def test_a_silent_daemon_leaves_no_asset_looking_normal(store):
    feed(store, 0, 100)
    store.write(Batch(states=[("pump-101", T0, "learning"), ("pump-101", T0 + SECOND, "normal")]))
    assert sql(store, "SELECT state FROM asset_status") == [("normal",)]
    with store.writing() as db:
        db.exec_driver_sql("UPDATE meta SET written_at = '2020-01-01T00:00:00.000000Z'")
    assert sql(store, "SELECT state, last_state FROM asset_status") == [("no-data", "normal")]
    spans = sql(store, "SELECT state, watching, duration_s FROM coverage")
    assert spans == [("learning", 0, 1), ("normal", 1, 98)]
    store.keep_assets([])
    assert not sql(store, "SELECT * FROM asset_status")


def test_one_model_is_active_and_the_others_stay(store):
    store.add_model("a", "one", "1.cmk", {}, "active")
    store.add_model("a", "two", "2.cmk", {"rows": 5}, "candidate")
    with pytest.raises(CmkitError, match="no model three"):
        store.activate_model("a", "three", "planner")
    assert store.active_models() == {"a": "1.cmk"}
    store.activate_model("a", "two", "planner")
    history = sql(store, "SELECT id, role, activated_by FROM model_history")
    assert history == [("one", "retired", "cmkit"), ("two", "active", "planner")]


def test_the_box_keeps_its_name_until_it_is_given_another(tmp_path):
    names = []
    for given_name in (None, None, "line-2", None):
        with Store(tmp_path / "odd name?#%", given_name) as store:
            names.append(store.box)
    assert names[0] == names[1]
    assert names[2:] == ["line-2", "line-2"]


def test_a_backup_is_a_whole_store(store, tmp_path):
    store.write(Batch(events=[event(1, 5)]))
    back_up(store, tmp_path / "cmkit.db")
    with Store(tmp_path) as copy:
        assert copy.episode(1)[0].started_at == at(5)
    with pytest.raises(CmkitError, match="cannot write the backup"):
        back_up(store, tmp_path / "absent" / "cmkit.db")


def test_the_migrations_make_the_declared_schema(store):
    with store.reading() as db:
        context = MigrationContext.configure(db, opts={"version_table": database.VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == database.REVISION


def test_a_failed_migration_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BOX_VIEWS", (views.BOX_VIEWS[0]._replace(name="no such"),))
    with pytest.raises(CmkitError):
        Store(tmp_path)
    with closing(sqlite3.connect(tmp_path / "cmkit.db")) as db:
        assert db.execute("SELECT name FROM sqlite_master").fetchall() == []


def test_a_newer_or_damaged_database_is_refused_and_left_alone(store, tmp_path):
    with store.writing() as db:
        db.exec_driver_sql("UPDATE cmkit_version SET version_num = '9999'")
    with pytest.raises(CmkitError, match="newer cmkit"):
        Store(store.folder)
    (tmp_path / "cmkit.db").write_text("my notes" * 100)
    with pytest.raises(CmkitError, match=r"cmkit\.db: file is not a database"):
        Store(tmp_path)
    assert (tmp_path / "cmkit.db").read_text() == "my notes" * 100


def test_bulk_writes_fit_the_999_variables_of_an_old_sqlite():
    rows = [(number, *range(9)) for number in range(1234)]
    with closing(sqlite3.connect(":memory:")) as db:
        db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        db.execute("CREATE TABLE wide (a, b, c, d, e, f, g, h, i, j)")
        bulk.insert(db, "INSERT INTO wide {}", rows)
        assert db.execute("SELECT * FROM wide").fetchall() == rows
