"""One rank of a job in which Accelerate and then Lightning wrap and shard our DataLoader."""

import os
import sys

import lightning
import torch
from accelerate import Accelerator
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from feedline.torch import DataLoader
from feedline.torch.loader import fast_iterator
from tests.support.launching import report

photos, out = sys.argv[1:]
folder = ImageFolder(photos, v1.Compose([v1.CenterCrop(8), v1.ToTensor()]))
folder.samples = [(path, number) for number, (path, _) in enumerate(folder.samples)]
wanted = torch.stack([image for image, _ in folder])
seen = {}


def note(name, batch):
    images, numbers = batch
    torch.testing.assert_close(images, wanted[numbers])
    seen.setdefault(name, []).extend(numbers.tolist())


torch.utils.data.DataLoader._get_iterator = fast_iterator  # Accelerate makes a plain loader.
accelerator = Accelerator(cpu=True)
for workers in 0, 1:
    if workers:
        Image.open = None  # From here on, only our threads can make a batch.
    prepared = accelerator.prepare(DataLoader(folder, 6, True, num_workers=workers))
    for epoch in range(2):
        for batch in prepared:
            note(f"accelerate with {workers} workers, epoch {epoch}", batch)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def val_dataloader(self):
        return DataLoader(folder, 3, num_workers=1)

    def training_step(self, batch):
        note(f"lightning, epoch {self.current_epoch}", batch)
        return self.weight * batch[0].mean()

    def validation_step(self, batch):
        note(f"lightning's validation, epoch {self.current_epoch}", batch)

    def predict_step(self, batch):
        note("lightning's prediction", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", devices=2, max_epochs=2, num_sanity_val_steps=0, **quiet
)
trainer.fit(Model(), DataLoader(folder, 3, True, num_workers=1, persistent_workers=True))
trainer.predict(Model(), DataLoader(folder, 1, num_workers=2))
report(out, os.environ["RANK"], seen)
