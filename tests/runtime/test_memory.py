"""The limits on memory that the system, a container or the process has."""

from types import SimpleNamespace

import pytest

from fastml._runtime import memory


@pytest.mark.parametrize(
    ("line", "fstype", "name"),
    [
        ("0::/pod/box", "cgroup2", "memory.max"),
        ("0::/pod/box", "cgroup2", "memory.high"),
        ("4:memory:/pod/box", "cgroup", "memory.limit_in_bytes"),
        ("4:hugetlb,memory:/pod/box", "cgroup", "memory.limit_in_bytes"),
    ],
)
def test_the_limits_of_a_container_and_its_parents_are_read(tmp_path, line, fstype, name):
    for group, text in {"pod/box": "max\n", "pod": "2000\n", "other": "5\n", "": "3000\n"}.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        (tmp_path / group / name).write_text(text)
    mounts = f"/dev/vda / ext4 rw 0 0\n{fstype} {tmp_path} {fstype} rw,nosuid 0 0\n"
    assert list(memory._container_limits(f"3:cpu:/other\n{line}\n", mounts)) == [2000, 3000]
    assert not list(memory._container_limits("3:cpu:/other\n", mounts))


def test_windows_has_a_limit_too(monkeypatch):
    psutil = pytest.importorskip("psutil")
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="win32"))
    assert memory.memory_limit() == psutil.virtual_memory().total
