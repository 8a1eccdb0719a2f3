"""`fl.Loader` under Lightning's own loops, in one process."""

import numpy as np
import pytest

import feedline as fl
from tests.support.loaders import AUGMENTING, rows, steps_of, tiny_dataset

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.trained, self.validated = torch.nn.Parameter(torch.ones(())), [], []

    def training_step(self, batch):
        self.trained.append(batch)
        return batch["image"].float().mean() * self.weight

    def validation_step(self, batch):
        self.validated += batch["index"].tolist()
        self.log("score", float(self.current_epoch), batch_size=1)

    def predict_step(self, batch):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def trainer(folder=None, saving=None, **options):
    saver = lightning.pytorch.callbacks.ModelCheckpoint
    return lightning.Trainer(
        accelerator="cpu",
        logger=False,
        callbacks=[saver(folder, "{step}", save_top_k=-1, **saving)] if folder else [],
        enable_checkpointing=bool(folder),
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )


@pytest.mark.parametrize("bad", [0, 2, 4])
def test_a_batch_with_nothing_to_load_costs_no_validation_or_checkpoint(tmp_path, bad):
    data, model = tiny_dataset(5, bad={bad}), Model()
    train, val = (fl.Loader(data, AUGMENTING, 1, device="cpu", on_error="skip") for _ in range(2))
    trainer(tmp_path, {"monitor": "score"}, max_epochs=3).fit(model, train, val)
    good = [index for index in range(5) if index != bad]
    assert model.validated == good * 3
    assert [index for batch in model.trained for index, _ in rows(batch)] == good * 3
    assert all(batch["label"].item() == batch["index"].item() != bad for batch in model.trained)
    assert {path.stem for path in tmp_path.iterdir()} == {"step=5", "step=10", "step=15"}


@pytest.mark.parametrize(
    ("epochs", "limits"),
    [
        (None, {"max_steps": 8}),
        (None, {"max_epochs": 2, "limit_train_batches": 4}),
        (2, {"max_epochs": 2}),
    ],
)
def test_passes_of_several_epochs_lose_and_repeat_nothing_wherever_they_resume(
    tmp_path, epochs, limits
):
    data = tiny_dataset(6)

    def fit(trainer, resume=None):
        model = Model()
        trainer.fit(model, fl.Loader(data, AUGMENTING, 3, True, epochs=epochs), ckpt_path=resume)
        return steps_of(model.trained)

    expected = steps_of(fl.Loader(data, AUGMENTING, 3, True, epochs=4))
    assert fit(trainer(tmp_path, {"every_n_train_steps": 1}, **limits)) == expected
    for step in range(1, 8):
        assert fit(trainer(**limits), tmp_path / f"step={step}.ckpt") == expected[step:], step


def test_an_endless_loader_resumes_from_a_checkpoint_at_an_epochs_end(tmp_path):
    def fit(trainer, resume=None):
        model, loader = Model(), fl.Loader(tiny_dataset(6), AUGMENTING, 3, True, epochs=None)
        trainer.fit(model, loader, ckpt_path=resume)
        return steps_of(model.trained)

    limits = {"max_epochs": 3, "limit_train_batches": 3}
    expected = fit(trainer(tmp_path, {}, **limits))
    assert fit(trainer(**limits), tmp_path / "step=3.ckpt") == expected[3:]


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_without_a_device_lightning_gets_tensors_and_other_loops_arrays(dtype):
    pytest.importorskip("ml_dtypes")
    data, options = tiny_dataset(4), {"dtype": dtype, "layout": "channels_last", "pad": True}
    loader = fl.Loader(data, AUGMENTING, 3, **options)
    expected = list(fl.Loader(data, AUGMENTING, 3, device="cpu", **options))
    torch.testing.assert_close(trainer().predict(Model(), loader), expected, check_stride=True)
    assert isinstance(next(iter(loader))["image"], np.ndarray)

    class Converting:
        def __iter__(self):
            return (torch.from_numpy(batch["label"]) for batch in loader)

    assert torch.cat(trainer().predict(Model(), Converting())).tolist() == [0, 1, 2, 3, 3, 3]
