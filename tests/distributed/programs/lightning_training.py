"""A Lightning job that starts its own second rank: DATA OUT. It then resumes each checkpoint."""

import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import feedline as fl
from tests.support.launching import report
from tests.support.loaders import AUGMENTING, rows


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.steps.append(rows(batch))
        return batch["image"].float().mean() * self.weight

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(callbacks=(), resume=None):
    # Made before Lightning has started the other rank or set any variable.
    train, val = (fl.Loader(data, AUGMENTING, 3, s, device="cpu", shard="auto") for s in (1, 0))
    model = Model()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
        logger=False,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, train, val, ckpt_path=resume)
    return model.steps


data, out = fl.open(sys.argv[1]), Path(sys.argv[2])
moments = {
    "batch": {"every_n_train_steps": 1},
    "epoch": {"save_on_train_epoch_end": True},
    "validation": {"save_on_train_epoch_end": False, "every_n_epochs": 2},
}
savers = [ModelCheckpoint(out, f"{n}-{{step}}", save_top_k=-1, **w) for n, w in moments.items()]
found = {"unbroken": fit(savers)}
torch.distributed.barrier()
found["resumed"] = {path.stem: fit(resume=path) for path in sorted(out.glob("*.ckpt"))}
report(out, torch.distributed.get_rank(), found)
