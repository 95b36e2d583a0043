import pytest

from geodist.kernels import jit


def double(number: int) -> int:
    return 2 * number


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cached_file_that_was_cut_short_is_made_again(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(jit, "_cache_folder", lambda: tmp_path)
    jit._compile(double)
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(b"")
    assert jit._compile(double)(21) == 42
    assert file.stat().st_size
