"""A training script that knows nothing of Feedline, and reports the batches that it was given."""

import os
import sys
from collections import defaultdict
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as v1

from tests.support.launching import report

seen = defaultdict(list)


class Photos(torch.utils.data.Dataset):
    steps = v1.Compose([v1.RandomResizedCrop(128), v1.RandomHorizontalFlip(), v1.PILToTensor()])

    def __init__(self, folder):
        self.paths = sorted(Path(folder).glob("*/*.jpg"))
        self.decoded = [Image.open(path).convert("RGB") for path in self.paths]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = Image.open(self.paths[index]).convert("RGB")
        state = torch.get_rng_state()
        pixels = self.steps(image)
        # The same draws are made again, on the image that Pillow decoded outside any loader.
        torch.set_rng_state(state)
        wanted = self.steps(self.decoded[index])
        is_deferred = type(image) is not Image.Image
        return {"pixels": pixels, "wanted": wanted, "index": index, "is_deferred": is_deferred}


def note(name, pixels, wanted, index, is_deferred):
    assert type(pixels) is torch.Tensor
    assert torch.equal(pixels, wanted)
    assert is_deferred.all()
    seen[name] += index.tolist()
    return pixels.float().mean()


def with_accelerate(photos):
    from accelerate import Accelerator

    loader = Accelerator(cpu=True).prepare(DataLoader(photos, 3, shuffle=True))
    for epoch in range(2):
        for batch in loader:
            note(f"accelerate {epoch}", **batch)


def with_trainer(photos, out):
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, pixels, wanted, index, is_deferred):
            mean = note("trainer", pixels, wanted, index, is_deferred)
            return {"loss": super().forward(mean[None]).sum()}

    settings = TrainingArguments(
        out,
        num_train_epochs=1,
        per_device_train_batch_size=3,
        dataloader_num_workers=1,
        use_cpu=True,
        report_to="none",
        save_strategy="no",
    )
    Trainer(Model(1, 1), settings, train_dataset=photos).train()


def with_lightning(photos):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            return self.weight * note(f"lightning {self.current_epoch}", **batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=2, max_epochs=2, **quiet)
    trainer.fit(Model(), DataLoader(photos, 3, True, num_workers=1, persistent_workers=True))


def with_spawned_workers(rank, photos, out):
    for batch in DataLoader(photos, 4, num_workers=1, multiprocessing_context="spawn"):
        note("spawned", **batch)
    report(out, rank, seen)


if __name__ == "__main__":
    way, folder, out = sys.argv[1:]
    photos = Photos(folder)
    if way == "spawn":
        torch.multiprocessing.spawn(with_spawned_workers, (photos, out))
    else:
        if way == "torchrun":
            with_accelerate(photos)
            with_trainer(photos, out)
        with_lightning(photos)  # Without torchrun, it starts the second rank itself.
        report(out, os.environ["LOCAL_RANK"], seen)
