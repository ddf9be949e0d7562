"""Files are written whole or not at all, and never over an input."""

import errno
import os
import stat

import pytest

from boxwright import BadArgumentError
from boxwright.core.files import check_not_an_input, write_atomically


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old.bin"
    path.write_bytes(b"old")
    return path


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), BadArgumentError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(old, monkeypatch, failure, raised):
    def fail(_descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_atomically(old, b"new")
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_a_link_is_written_through_and_permissions_are_kept(old):
    old.chmod(0o604)
    link = old.with_name("link")
    link.symlink_to(old.name)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert old.read_bytes() == b"new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o604


def test_a_new_file_with_the_longest_name_respects_the_umask(tmp_path):
    path = tmp_path / ("n" * 255)
    previous_umask = os.umask(0o027)
    try:
        write_atomically(path, b"new")
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_standard_output_keeps_what_was_printed(tmp_path, capfd):
    print("before")
    link = tmp_path / "out"
    link.symlink_to("/dev/stdout")
    write_atomically(link, b"after")
    assert capfd.readouterr().out == "before\nafter"


@pytest.mark.parametrize(("name", "cause"), [("absent/a.bin", "No such file"), ("", "Is a directory")])
def test_a_failure_names_the_file_and_the_cause(tmp_path, name, cause):
    with pytest.raises(BadArgumentError, match=f"cannot write {tmp_path / name}: {cause}"):
        write_atomically(tmp_path / name, b"new")


@pytest.mark.parametrize("name", ["old.bin", "soft", "hard", "folder/old.bin", "absent/../old.bin"])
def test_an_input_is_known_by_any_path(old, name):
    old.with_name("soft").symlink_to(old)
    old.with_name("hard").hardlink_to(old)
    old.with_name("folder").symlink_to(old.parent)
    old.with_name("copy").write_bytes(b"old")
    check_not_an_input(old.parent / name, [old.with_name("copy"), old.with_name("absent")])
    with pytest.raises(BadArgumentError, match=f"would replace the input {old}"):
        check_not_an_input(old.parent / name, [old])
