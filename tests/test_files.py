"""Writing a file loses nothing, and leaves nothing behind."""

import io
import os
import stat
import subprocess
import sys
import threading

import numpy as np
import pytest

import fastpg
from fastpg.runtime.files import replacing


@pytest.fixture(scope="module")
def agent():
    agent = fastpg.BaselinePG("LQR", seed=0)
    agent.learn(episodes=20)
    return agent


every_writer = pytest.mark.parametrize(
    "write",
    [fastpg.Agent.save, lambda agent, path: agent.history.to_csv(path)],
    ids=["save", "csv"],
)


@every_writer
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_mode_and_its_links(agent, write, mode, tmp_path):
    (real := tmp_path / "real").touch()
    real.chmod(mode)
    (link := tmp_path / "link").symlink_to(real)
    write(agent, link)
    assert (stat.S_IMODE(real.stat().st_mode), link.is_symlink()) == (mode, True)
    assert real.stat().st_size > 0


@every_writer
def test_a_new_file_follows_the_umask(agent, write, tmp_path):
    usual = os.umask(0o027)
    write(agent, path := tmp_path / ("long" * 60))
    os.umask(usual)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_pipe_receives_the_checkpoint(agent, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=agent.save, args=[pipe])
    writer.start()
    (tmp_path / "copy").write_bytes(pipe.read_bytes())
    writer.join()
    assert pipe.is_fifo()
    np.testing.assert_array_equal(fastpg.load(tmp_path / "copy").policy.params, agent.policy.params)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match=r"cannot write .*file: No space"), replacing(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_only_abandoned_drafts_are_removed(agent, tmp_path):
    killed = """if True:
        import os, sys
        from fastpg.runtime.files import replacing
        with replacing(sys.argv[1]): os._exit(0)
    """
    for name in ("agent", "recent", "ancient"):
        subprocess.run([sys.executable, "-c", killed, tmp_path / name], check=True)
    os.utime(next(tmp_path.glob(".ancient*")), (0, 0))
    with replacing(tmp_path / "agent") as other_writer:
        agent.save(tmp_path / "agent")
        other_writer.write(b"later")
    assert (tmp_path / "agent").read_bytes() == b"later"
    assert sorted(path.name[:7] for path in tmp_path.iterdir()) == [".recent", "agent"]


def test_the_csv_log_follows_the_run_and_its_columns(tmp_path):
    class Chatty(fastpg.VanillaPG):
        def update(self, batch):
            return super().update(batch) | ({"late": 1.5} if self.episodes >= 20 else {})

    path, seen = tmp_path / "log.csv", []
    callbacks = [fastpg.CsvLog(path), lambda agent: seen.append(path.read_text())]
    history = Chatty("LQR").learn(episodes=40, callback=callbacks)
    assert [text.count("\n") for text in seen] == [2, 3, 4, 5]
    table = np.genfromtxt(io.StringIO(seen[-1]), delimiter=",", names=True)
    np.testing.assert_array_equal(table["late"], [np.nan, np.nan, 1.5, 1.5])
    np.testing.assert_array_equal(table["returns"], history.returns)
