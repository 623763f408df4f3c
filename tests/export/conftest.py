import pytest
import torch


@pytest.fixture
def save(tmp_path):
    def write(checkpoint, **options):
        torch.save(checkpoint, tmp_path / "model.pt", **options)
        return tmp_path / "model.pt"

    return write
