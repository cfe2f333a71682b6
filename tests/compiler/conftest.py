import pytest


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Saves texts or bytes by path in a scratch folder, which becomes the current one."""
    monkeypatch.chdir(tmp_path)

    def save(contents):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return save
